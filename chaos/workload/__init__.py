"""The app under test, which is `everything:app`. What a job does follows from its number.

Its tasks use only Fleet's public API, except that a batch reads the tokens of its jobs. Release 0.1 runs `basic:app`
before an upgrade, so that module and those it imports may use only what 0.1 has.
"""
