"""Reading profiling traces.

`formats` turns a file into `events.Events`, a table with one row for each event. `analysis` finds
its runs and self times, and everything else starts from that. A trace may hold a million events, so
the columns are numpy arrays, and no Python loop goes over all rows once they are read.
"""
