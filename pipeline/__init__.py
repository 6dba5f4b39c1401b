"""The mathematics: arrays in, arrays out, with nothing of Nipype or BIDS."""
