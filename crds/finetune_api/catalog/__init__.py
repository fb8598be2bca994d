"""Tables of what varies: methods, engines, devices, back ends, cards, builds. It imports no other folder here."""
