"""What do host-device copies cost, and what does IO binding save?"""
