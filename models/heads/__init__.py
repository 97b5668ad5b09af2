"""One module per head. `layers` and `cameras` contain the code that heads share."""
