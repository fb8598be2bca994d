"""The program that each rank runs to train: attempt.py reads top to bottom, and steps.py decides between steps.

It may import methods through their table, export, loop and what lies below them.
"""
