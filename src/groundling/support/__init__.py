"""The verifier: does the evidence bear a sentence out?"""
