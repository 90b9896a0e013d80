mod delivery;
mod mock;
mod packing;
mod queueing;
