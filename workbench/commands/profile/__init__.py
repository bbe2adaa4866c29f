"""Where does the time of a run go?"""
