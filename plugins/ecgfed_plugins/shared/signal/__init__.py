"""From a recording to clean leads, beats and windows."""
