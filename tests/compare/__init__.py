"""Runs seeded random programs on each earlier release and on the working tree, and lists what differs.

inputs/        writes the files that the programs read
programs/      writes the programs, as Python source
toolkit        the functions that programs call beside `loader`
two_ways       functions that do one thing with a feature of release 0.3, and without it on earlier releases
worker         runs programs on one version of `loader`, and `recording` turns their results into plain data
running        starts workers, and `releases` keeps the releases' code and results
differences    compares two runs; `corrections` lists the intended differences, and `report` prints them
"""
