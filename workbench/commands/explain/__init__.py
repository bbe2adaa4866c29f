"""What does this error or log mean?"""
