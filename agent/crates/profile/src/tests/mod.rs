mod dictionary;
mod encoders;
mod merging;
mod names;
