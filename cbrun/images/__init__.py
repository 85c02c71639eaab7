"""What is built, from what, under which tag."""
