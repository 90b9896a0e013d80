//! Where one build of V8 keeps what Cairn reads, from the constants that it exports. Runs in a parser.
//!
//! The constants have holes. Those are filled from what has been the same in all supported versions,
//! so a version that is newer than these is refused.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use cairn_ebpf::runtimes::v8::Layout;
use cairn_worker::FunctionAround;
use object::ObjectSymbol;
use serde::{Deserialize, Serialize};

use cairn_worker::formats::symbols::Symbols;

/// From Node.js 18 to 26.
const VERSIONS: RangeInclusive<(i32, i32)> = (10, 2)..=(14, 6);
/// No function is as long as all builtins together.
const MIN_BUILTINS_BYTES: u64 = 512 << 10;

/// Offsets are named `object_field`, and instance types `object_type`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Build {
    /// Their offsets in the file.
    pub builtins: Range<u64>,
    /// The length of each bytecode, for operands of one byte, of two and of four. Only the lines of
    /// baseline code need it, and a stripped file may not say.
    pub bytecode_sizes: Vec<u8>,
    /// Whether a table of positions has two flags beside each offset, and not one as its sign.
    pub has_position_flags: bool,
    wasm_frames: u64,

    map_type: u16,
    function_shared: u16,
    pub shared_name: u16,
    pub shared_script: u16,
    shared_number: u16,
    pub script_source: u16,
    pub script_name: u16,
    script_id: u16,
    /// The index of the first of a scope's variable parts.
    pub scope_variables: u16,
    pub bytecode_data: u16,
    pub bytecode_positions: u16,
    /// From the object that holds compiled code to its first instruction.
    pub instructions: u16,
    /// Where a `Code` that is an object of its own has that instruction's address.
    pub code_start: Option<u16>,
    pub code_size: u16,
    pub code_flags: u16,
    /// Its deoptimisation data or its bytecode. A table of positions or of offsets follows.
    pub code_data: u16,
    pub regexp_kind: u16,
    /// `None` before Node.js 24, whose tables Cairn knows.
    pub maglev_kind: Option<u16>,
    /// Indexes in the deoptimisation data.
    pub deopt_literals: u16,
    pub deopt_shared: u16,
    pub deopt_inlinings: u16,

    pub shared_type: u16,
    pub shared_wrapper_type: Option<u16>,
    pub script_type: u16,
    pub scope_type: u16,
    pub bytecode_type: u16,
    pub code_type: u16,
    /// That of the object that holds compiled code.
    pub instructions_type: u16,
    pub byte_array_types: Vec<u16>,
}

struct Constants<'a>(BTreeMap<&'a str, i32>);

impl Constants<'_> {
    fn exact(&self, name: &str) -> Option<u16> {
        self.0.get(name).and_then(|&value| value.try_into().ok())
    }

    /// The names of fields and of types end in a C++ type, which changes often.
    fn starting(&self, start: &str) -> Option<u16> {
        let (name, _) = self.0.range(start..).next().filter(|it| it.0.starts_with(start))?;
        self.exact(name)
    }

    fn field(&self, class: &str, field: &str) -> Option<u16> {
        self.starting(&format!("class_{class}__{field}__"))
    }

    fn instance_type(&self, class: &str) -> Option<u16> {
        self.starting(&format!("type_{class}__"))
    }
}

impl Build {
    /// The error is the name of a build that cannot be read.
    pub fn detect(
        symbols: &Symbols,
        function_around: FunctionAround,
    ) -> Option<Result<Self, String>> {
        // A constant that is zero has no bytes in the file.
        let int = |symbol| {
            symbols.contents(&symbol).first_chunk().map_or(0, |it| i32::from_le_bytes(*it))
        };
        let constants = Constants(BTreeMap::from_iter(symbols.exports().filter_map(|symbol| {
            let name = symbol.name_bytes().ok()?.strip_prefix(b"v8dbg_")?;
            Some((str::from_utf8(name).ok()?, int(symbol)))
        })));
        constants.exact("SmiTagMask")?;
        let part = |name| symbols.exported(&format!("_ZN2v88internal7Version6{name}_E")).map(int);
        let Some(version @ (major, minor)) = part("major").zip(part("minor")) else {
            return Some(Err("a V8 of unknown version".to_owned()));
        };
        let refusal = |build| format!("Node.js with V8 {major}.{minor}{build}");
        Some(if !VERSIONS.contains(&version) {
            Err(refusal(""))
        } else if constants.exact("TaggedSize") != Some(8) {
            Err(refusal(" and compressed pointers"))
        } else {
            let build = Self::new(symbols, &constants, version, function_around);
            build.ok_or_else(|| refusal(" in an unknown build"))
        })
    }

    fn new(
        symbols: &Symbols,
        constants: &Constants,
        version: (i32, i32),
        function_around: FunctionAround,
    ) -> Option<Self> {
        let shared = |field| constants.field("SharedFunctionInfo", field);
        let code = |field| constants.field("Code", field);
        let deopt = |name| constants.exact(&format!("DeoptimizationData{name}Index"));
        let stream = constants.field("InstructionStream", "instruction_start");
        let code_type = constants.instance_type("Code")?;
        let sizes = symbols.any("_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE");
        let sizes = sizes.and_then(|it| symbols.contents(&it).get(..it.size().min(768) as usize));
        let wasm =
            constants.0.iter().filter(|it| it.0.starts_with("frametype_") && it.0.contains("Wasm"));
        let has_wrapper = constants.field("BytecodeArray", "wrapper").is_some();
        Some(Self {
            builtins: builtins(symbols, function_around)?,
            bytecode_sizes: sizes.unwrap_or_default().to_vec(),
            has_position_flags: version >= (14, 0),
            wasm_frames: wasm.fold(0, |bits, (_, &kind)| bits | 1_u64.unbounded_shl(kind as u32)),
            map_type: constants.field("Map", "instance_type")?,
            function_shared: constants.field("JSFunction", "shared")?,
            shared_name: shared("name_or_scope_info")?,
            shared_script: shared("script").or(shared("script_or_debug_info"))?,
            shared_number: shared("flags")?.checked_add(4)?,
            script_source: constants.field("Script", "source")?,
            script_name: constants.field("Script", "name")?,
            script_id: constants.field("Script", "line_ends")?.checked_add(8)?,
            scope_variables: constants.exact("scopeinfo_idx_first_vars")?,
            bytecode_data: constants.field("BytecodeArray", "data")?,
            bytecode_positions: if has_wrapper { 24 } else { 32 },
            instructions: stream.or(code("instruction_start"))?,
            code_start: stream.map(|_| code("instruction_start").unwrap_or(40)),
            code_size: code("instruction_size").unwrap_or(56),
            code_flags: code("flags").unwrap_or(48),
            code_data: code("deoptimization_data").unwrap_or(if stream.is_some() { 8 } else { 16 }),
            regexp_kind: if version >= (14, 2) { 4 } else { 3 },
            maglev_kind: constants
                .exact("CodeKindBaseline")
                .filter(|_| version >= (13, 6))
                .map(|it| it.wrapping_add(1)),
            deopt_literals: deopt("LiteralArray").unwrap_or(2),
            deopt_shared: deopt("SharedFunctionInfo")
                .or(deopt("WrappedSharedFunctionInfo"))
                .unwrap_or(6),
            deopt_inlinings: deopt("InliningPositions").unwrap_or(7),
            shared_type: constants.instance_type("SharedFunctionInfo")?,
            shared_wrapper_type: constants.instance_type("SharedFunctionInfoWrapper"),
            script_type: constants.instance_type("Script")?,
            scope_type: constants.instance_type("ScopeInfo")?,
            bytecode_type: constants.instance_type("BytecodeArray")?,
            code_type,
            instructions_type: constants.instance_type("InstructionStream").unwrap_or(code_type),
            byte_array_types: ["ByteArray", "TrustedByteArray"]
                .into_iter()
                .filter_map(|class| constants.instance_type(class))
                .collect(),
        })
    }

    pub fn sampler_layout(&self) -> Layout {
        let &Self { wasm_frames, map_type, function_shared, shared_script, shared_number, .. } =
            self;
        let &Self { script_id, shared_type, script_type, .. } = self;
        Layout {
            wasm_frames,
            map_type,
            function_shared,
            shared_script,
            shared_number,
            script_id,
            shared_type,
            script_type,
            padding: 0,
        }
    }
}

/// The builtins have no unwind rules, and are by far the longest stretch without any. Their symbols
/// do not survive stripping.
fn builtins(symbols: &Symbols, function_around: FunctionAround) -> Option<Range<u64>> {
    /// The version and encodings of `.eh_frame_hdr`: a count, and then pairs of 32-bit offsets.
    const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
    let elf = &symbols.elf;
    let header = elf.eh_frame_header()?;
    let table = elf.layout.bytes_from(elf.data, header).strip_prefix(&USUAL_HEADER)?;
    let (count, table) = table.get(4..)?.split_first_chunk()?;
    let entries = table.as_chunks::<8>().0.get(..u32::from_le_bytes(*count) as usize)?;
    let start = |&[a, b, c, d, ..]: &[u8; 8]| {
        header.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())
    };
    let gaps = entries.windows(2).map(|pair| start(&pair[0])..start(&pair[1]));
    let is_in_one_segment = |gap: &Range<u64>| {
        elf.layout.segment_at(gap.start).is_some_and(|it| it.addresses.contains(&gap.end))
    };
    let length = |gap: &Range<u64>| gap.end.saturating_sub(gap.start);
    let long = gaps.filter(|gap| length(gap) > MIN_BUILTINS_BYTES).filter(is_in_one_segment);
    let gap = long.max_by_key(length)?;
    let before = function_around(elf.layout.offset_of(gap.start)?)?;
    Some(before.end.0..elf.layout.offset_of(gap.end)?.0)
        .filter(|gap| length(gap) > MIN_BUILTINS_BYTES)
}
