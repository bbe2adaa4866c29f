"""Which providers run on this machine?"""
