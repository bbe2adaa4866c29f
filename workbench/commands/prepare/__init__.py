"""What do conversions gain, and what do they break?"""
