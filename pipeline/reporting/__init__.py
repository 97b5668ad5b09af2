"""Files that are written for users: HTML reports, pages of search results, and exports."""
