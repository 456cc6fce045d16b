// Never launched. Loading it shows whether sm_90a images load, and its occupancy how many clusters fit on the card.

extern "C" __global__ void empty() {}
