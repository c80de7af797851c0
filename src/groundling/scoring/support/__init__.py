"""Do the documents bear a sentence out?"""
