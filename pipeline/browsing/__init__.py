"""What `mvpipe serve` shows and edits, independent of any user interface."""
