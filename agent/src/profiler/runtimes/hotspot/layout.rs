//! Where one VM keeps what Cairn reads. It goes by which fields there are, and not by the version.

use bytemuck::Zeroable;
use cairn_ebpf::runtimes::hotspot::{BlobLayout, CodeHeap, HEADER_BYTES, Jvm, MethodLayout, arch};
use cairn_profile::text::{printable, shortened};

use super::numbers::Encoding;
use super::tables::Tables;
use crate::profiler::runtimes::vm::{AttachError, Memory};

const MAX_FLAGS: u64 = 4096;

pub struct Layout {
    pub jvm: Jvm,
    pub encoding: Encoding,
    pub debug_info: DebugInfo,
    pub code_flags: u16,
    pub source_file: SourceFile,
}

/// The parts of a compiled method's debug information.
#[derive(Clone, Copy)]
pub struct DebugInfo {
    /// The records that give a scope for each of some places in the code, and their end.
    pub records: [Part; 2],
    pub record_bytes: u16,
    pub record_offset: u16,
    pub record_scope: u16,
    pub scopes: Part,
    /// The methods that scopes refer to by number.
    pub methods: Part,
}

/// An address that is the sum of some of a compiled method's fields, each by its place in the block.
#[derive(Clone, Copy, Default)]
pub struct Part {
    /// Without it, the sum starts at the blob.
    pub pointer: Option<u16>,
    pub offset: Option<u16>,
    pub short_offset: Option<u16>,
}

/// Who has the index of the name of a class's source file.
#[derive(Clone, Copy)]
pub struct SourceFile {
    pub class_pool: u16,
    pub index: u16,
    pub is_in_pool: bool,
}

/// Why a VM cannot be read.
enum Lack {
    Field(&'static str),
    /// It has yet to make something.
    Value,
}

impl Layout {
    pub fn new(tables: &Tables, memory: &mut Memory) -> Result<Self, AttachError> {
        let mut fields = Fields { tables, memory };
        fields.layout().map_err(|lack| match lack {
            Lack::Value => AttachError::NotYet,
            Lack::Field(names) => {
                let release = fields.value("Abstract_VM_Version::_s_vm_release").ok();
                let release = release.and_then(|at| fields.memory.c_string(at)).unwrap_or_default();
                let field = names.split(' ').next().unwrap_or_default();
                let name = format!("HotSpot {}", printable(&shortened(&release, 40)));
                AttachError::Unsupported(format!("{} without {field}", name.trim_end()))
            }
        })
    }

    /// One that a hostile process might have led to.
    #[cfg(any(test, fuzzing))]
    pub fn arbitrary(memory: &mut Memory) -> Option<Self> {
        let small: [u16; 8] = memory.get(4096, 0_u64)?;
        let part = |at: usize| Part {
            pointer: Some(small[at]).filter(|it| it % 2 == 0),
            offset: Some(small[at + 1]),
            short_offset: None,
        };
        Some(Self {
            jvm: memory.get(4096, 16_u64)?,
            encoding: if small[0].is_multiple_of(4) {
                Encoding::WithZero
            } else {
                Encoding::WithoutZero
            },
            debug_info: DebugInfo {
                records: [part(0), part(1)],
                record_bytes: small[2],
                record_offset: small[3],
                record_scope: small[4],
                scopes: part(5),
                methods: part(6),
            },
            code_flags: small[7],
            source_file: SourceFile { class_pool: 8, index: small[1], is_in_pool: true },
        })
    }
}

struct Fields<'a, 'b> {
    tables: &'a Tables,
    memory: &'a mut Memory<'b>,
}

impl Fields<'_, '_> {
    fn has(&self, names: &str) -> bool {
        self.tables.get(names).is_some()
    }

    /// An offset or a size.
    fn small(&self, names: &'static str) -> Result<u16, Lack> {
        let found = self.tables.get(names).filter(|&value| value < 1 << 15);
        found.map(|value| value as u16).ok_or(Lack::Field(names))
    }

    /// The offset of a blob's field from the start of its block.
    fn in_block(&self, names: &'static str) -> Result<u16, Lack> {
        let offset = self.small("HeapBlock")? + self.small(names)?;
        if usize::from(offset) < HEADER_BYTES { Ok(offset) } else { Err(Lack::Field(names)) }
    }

    /// What a static pointer holds.
    fn value(&mut self, names: &'static str) -> Result<u64, Lack> {
        let address = self.tables.get(names).ok_or(Lack::Field(names))?;
        self.memory.pointer(address, 0_u64).ok_or(Lack::Value)
    }

    fn pointer(&mut self, object: u64, field: &'static str) -> Result<u64, Lack> {
        let offset = self.small(field)?;
        self.memory.pointer(object, offset).ok_or(Lack::Value)
    }

    fn int(&mut self, object: u64, field: &'static str) -> Result<u32, Lack> {
        let offset = self.small(field)?;
        self.memory.get(object, offset).ok_or(Lack::Value)
    }

    fn layout(&mut self) -> Result<Layout, Lack> {
        // The Zero VM has no machine frames.
        self.small("JavaFrameAnchor::_last_Java_fp")?;
        let (blobs, methods) = (self.blobs()?, self.methods()?);
        let interpreter = self.value("AbstractInterpreter::_code")?;
        let is_java_8 = !self.has("Abstract_VM_Version::_vm_security_version");
        let mut jvm = Jvm {
            interpreter: self.pointer(interpreter, "StubQueue::_stub_buffer")?,
            call_stub_return: self.value("StubRoutines::_call_stub_return_address")?,
            blobs,
            methods,
            // The tables do not describe the interpreter's frames.
            bcp_slot: arch::BCP_SLOTS[usize::from(!is_java_8)],
            has_exact_leaves: self.flag("DebugNonSafepoints").unwrap_or(false).into(),
            ..Jvm::zeroed()
        };
        for (slot, heap) in jvm.heaps.iter_mut().zip(self.heaps()?) {
            let space = |field| self.small(field).map(|offset| heap.wrapping_add(offset.into()));
            let (code, map) = (space("CodeHeap::_memory")?, space("CodeHeap::_segmap")?);
            *slot = CodeHeap {
                start: self.pointer(code, "VirtualSpace::_low_boundary")?,
                end: self.pointer(code, "VirtualSpace::_high_boundary")?,
                segment_map: self.pointer(map, "VirtualSpace::_low_boundary")?,
            };
            jvm.segment_shift = self.int(heap, "CodeHeap::_log2_segment_size")? as u16;
        }
        // Nor do they describe how numbers are compressed.
        let major = self.value("Abstract_VM_Version::_vm_major_version")? as u32;
        let has_zero = is_java_8 || major < 20;
        Ok(Layout {
            jvm,
            encoding: if has_zero { Encoding::WithZero } else { Encoding::WithoutZero },
            debug_info: self.debug_info()?,
            code_flags: self.small("ConstMethod::_flags._flags ConstMethod::_flags")?,
            source_file: SourceFile {
                class_pool: self.small("InstanceKlass::_constants")?,
                index: self.small(
                    "ConstantPool::_source_file_name_index InstanceKlass::_source_file_name_index",
                )?,
                is_in_pool: self.has("ConstantPool::_source_file_name_index"),
            },
        })
    }

    fn heaps(&mut self) -> Result<Vec<u64>, Lack> {
        if self.has("CodeCache::_heap") {
            return Ok(vec![self.value("CodeCache::_heap")?]);
        }
        let array = self.value("CodeCache::_heaps")?;
        let length = self.int(array, "GrowableArrayBase::_len GenericGrowableArray::_len")?;
        let data = self.pointer(array, "GrowableArray<int>::_data")?;
        let heap = |index: u32| self.memory.pointer(data, 8 * index).ok_or(Lack::Value);
        (0..length.min(8)).map(heap).collect()
    }

    fn blobs(&self) -> Result<BlobLayout, Lack> {
        let mut at = BlobLayout {
            is_used: self.small("HeapBlock::Header::_used")?,
            blob: self.small("HeapBlock")?,
            size: self.in_block("CodeBlob::_size")?,
            name: self.in_block("CodeBlob::_name")?,
            header_size: self.in_block("CodeBlob::_header_size")?,
            frame_words: self.in_block("CodeBlob::_frame_size")?,
            frame_complete: self.in_block("CodeBlob::_frame_complete_offset")?,
            code: self.in_block("CodeBlob::_code_begin CodeBlob::_code_offset")?,
            code_is_address: self.has("CodeBlob::_code_begin").into(),
            nmethod_bytes: self.small("nmethod")?,
            method: self.in_block("nmethod::_method CompiledMethod::_method")?,
            compile_id: self.in_block("nmethod::_compile_id")?,
            stubs: self.in_block("nmethod::_stub_offset")?,
            original_pc: self.in_block("nmethod::_orig_pc_offset")?,
            bytes: 0,
        };
        at.bytes = at.blob + at.nmethod_bytes;
        Ok(at)
    }

    fn methods(&self) -> Result<MethodLayout, Lack> {
        Ok(MethodLayout {
            method_code: self.small("Method::_constMethod")?,
            code_pool: self.small("ConstMethod::_constants")?,
            code_size: self.small("ConstMethod::_code_size")?,
            code_name_index: self.small("ConstMethod::_name_index")?,
            code_bytecode: self.small("ConstMethod")?,
            pool_class: self.small("ConstantPool::_pool_holder")?,
            pool_entries: self.small("ConstantPool")?,
            class_name: self.small("Klass::_name")?,
            symbol_length: self.small("Symbol::_length")?,
            symbol_references: self.small("Symbol::_refcount Symbol::_hash_and_refcount")?,
            symbol_text: self.small("Symbol::_body")?,
            padding: [0; 2],
        })
    }

    fn debug_info(&self) -> Result<DebugInfo, Lack> {
        let field = |names| self.in_block(names).map(Some);
        // From Java 23, these parts lie outside the code cache.
        let pointer = self.in_block("nmethod::_immutable_data").ok();
        let part = |names| field(names).map(|offset| Part { pointer, offset, short_offset: None });
        let scopes = match field("CompiledMethod::_scopes_data_begin") {
            Ok(pointer) => Part { pointer, ..Part::default() },
            Err(_) => part("nmethod::_scopes_data_offset")?,
        };
        let methods = match (field("CodeBlob::_mutable_data"), pointer) {
            (Ok(pointer), _) => {
                Part { pointer, offset: field("CodeBlob::_relocation_size")?, short_offset: None }
            }
            (_, Some(_)) => Part {
                pointer: None,
                offset: field("CodeBlob::_data_offset")?,
                short_offset: field("nmethod::_metadata_offset")?,
            },
            _ => part("nmethod::_metadata_offset")?,
        };
        let end = if pointer.is_some() { scopes } else { part("nmethod::_dependencies_offset")? };
        Ok(DebugInfo {
            records: [part("nmethod::_scopes_pcs_offset")?, end],
            record_bytes: self.small("PcDesc")?,
            record_offset: self.small("PcDesc::_pc_offset")?,
            record_scope: self.small("PcDesc::_scope_decode_offset")?,
            scopes,
            methods,
        })
    }

    /// The value of one of the VM's boolean options.
    fn flag(&mut self, wanted: &str) -> Option<bool> {
        let flags = self.value("JVMFlag::flags Flag::flags").ok()?;
        let stride = u64::from(self.small("JVMFlag Flag").ok()?);
        for flag in (0..MAX_FLAGS).map(|index| flags.wrapping_add(index * stride)) {
            let name = self.pointer(flag, "JVMFlag::_name Flag::_name").ok()?;
            if self.memory.stream(name).take_while(|&byte| byte != 0).eq(wanted.bytes()) {
                let address = self.pointer(flag, "JVMFlag::_addr Flag::_addr").ok()?;
                return Some(self.memory.get::<u8>(address, 0_u64)? == 1);
            }
        }
        None
    }
}
