"""What training and the live runtime share. Needs numpy only, and is copied into every export."""
