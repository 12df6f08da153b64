"""afterpull's mathematics: numpy in, numpy out, with no I/O and no clock.

The public interface is `afterpull.offline`; the modules here may change between releases.
"""
