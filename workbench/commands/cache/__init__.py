"""What does the cache of compiled models hold?"""
