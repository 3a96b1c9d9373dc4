"""Objects on S3, through obstore: their addresses, and the requests for them."""
