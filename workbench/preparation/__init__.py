"""What is this model, and how is it made ready for a device?"""
