"""What is in this model, and will it load?"""
