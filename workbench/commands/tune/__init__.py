"""Which configuration is best, and what plain code runs it?"""
