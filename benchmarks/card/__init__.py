"""The stages of check_card.py."""
