"""`make soak`: a mixed fleet under traffic and failures, with every read checked."""
