"""Which provider really runs the model, and which is fastest?"""
