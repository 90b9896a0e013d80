mod delivery;
mod mock;
mod otlp;
mod packing;
mod queueing;
