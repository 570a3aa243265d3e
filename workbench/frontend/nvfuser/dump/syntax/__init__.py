"""From the text of a dump to what it says, as the data of `printed`."""
