import os

# No test reads or fills the user's disk cache. Those of the cache itself turn it on, in a folder of their own.
os.environ["STEPWELL_CACHE_BYTES"] = "0"
