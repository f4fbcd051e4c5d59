"""A job's footprint: the programs, files and variables that it used, as far as its command shows them.

A worker takes it around each attempt, and a resume compares it with the present.

    bash      a bash text  -> its simple commands
    values    an expansion -> its value
    paths     a word       -> the path that it stands for
    mentions  commands     -> the names in them, and what each seems to be for
    code      programs     -> the local scripts and modules that they name in turn
    editable  a Python     -> the folders that editable installs add to its path
    folders   a folder     -> one digest of what is in it
    prefixes  a prefix     -> the results that were written under it
    taking    before/after -> the record
    reading   code         -> whether it may read a variable
"""
