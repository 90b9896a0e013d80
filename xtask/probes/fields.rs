// What the probes share that are built with bindgen's translation of a runtime's headers.

include!(env!("BINDINGS"));

macro_rules! fields {
    ($type:ty: $($name:ident = $($member:ident).+),*) => {
        $(value(stringify!($name), std::mem::offset_of!($type, $($member).+));)*
    };
}

fn value(name: &str, value: usize) {
    println!("{name}: {value},");
}
