"""What is done to a pasted text in any dialect: taking off its markup, and finding the programs in it."""
