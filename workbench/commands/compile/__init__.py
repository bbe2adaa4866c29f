"""Where does start-up time go, and what does a compiled EPContext model save?"""
