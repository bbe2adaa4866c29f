"""At which node do two models or providers first disagree?"""
