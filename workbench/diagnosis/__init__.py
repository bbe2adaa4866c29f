"""What is wrong with this machine, and what does this error mean?"""
