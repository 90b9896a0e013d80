//! The kernel's description of its own types.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use btf_rs::{Backend, Btf, Struct, Type};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, getrlimit};

use super::StartError;

const VMLINUX: &str = "/sys/kernel/btf/vmlinux";

pub struct Types(Btf);

impl Types {
    /// Mapped and not parsed, which would take several times the memory.
    pub fn read() -> Result<Self, StartError> {
        let mapped = || {
            // Before Linux 6.16 the file itself cannot be mapped.
            let mut copy = File::from(memfd_create("btf", MemfdFlags::CLOEXEC)?);
            io::copy(&mut File::open(VMLINUX)?, &mut copy)?;
            let path = format!("/proc/self/fd/{}", copy.as_raw_fd());
            Btf::from_file_with_backend(path, Backend::Mmap).map_err(io::Error::other)
        };
        // A limit on the size of files applies to the copy too, and passing it raises a signal.
        let copy = getrlimit(Resource::Fsize).current.is_none().then(mapped).and_then(Result::ok);
        let types = copy.map_or_else(|| Btf::from_file(VMLINUX), Ok);
        types.map(Self).map_err(|error| StartError::Lacking(format!("BTF ({VMLINUX}: {error})")))
    }

    /// Reads through every name.
    fn named(&self, name: &str) -> impl Iterator<Item = Type> + use<> {
        self.0.resolve_types_by_name(name).unwrap_or_default().into_iter()
    }

    pub fn enumerator(&self, enumeration: &str, wanted: &str) -> Option<u32> {
        self.named(enumeration).find_map(|found| match found {
            Type::Enum(found) => found
                .members
                .iter()
                .find(|&member| self.0.resolve_name(member).is_ok_and(|name| name == wanted))
                .map(|member| member.val()),
            _ => None,
        })
    }

    /// How many arguments a tracepoint has.
    pub fn arguments(&self, tracepoint: &str) -> Option<usize> {
        let Type::Typedef(alias) = self.named(&format!("btf_trace_{tracepoint}")).next()? else {
            return None;
        };
        self.0.chained_type_iter(&alias).find_map(|found| match found {
            // The first parameter is the probe's own.
            Type::FuncProto(probe) => probe.parameters.len().checked_sub(1),
            _ => None,
        })
    }

    pub fn structure<'a>(&'a self, name: &'a str) -> Result<Structure<'a>, StartError> {
        self.named(name)
            .find_map(|found| match found {
                Type::Struct(fields) => Some(Structure { types: self, name, fields }),
                _ => None,
            })
            .ok_or_else(|| StartError::Lacking(format!("struct {name}")))
    }

    pub fn offset(&self, structure: &str, field: &str) -> Result<u32, StartError> {
        self.structure(structure)?.offset(field)
    }

    /// Looks inside anonymous structs and unions too.
    fn find(&self, structure: &Struct, field: &str) -> Option<u32> {
        structure.members.iter().find_map(|member| {
            let offset = member.bit_offset() / 8;
            match self.0.resolve_name(member).unwrap_or_default().as_str() {
                "" => match self.0.resolve_chained_type(member).ok()? {
                    Type::Struct(inner) | Type::Union(inner) => {
                        Some(offset + self.find(&inner, field)?)
                    }
                    _ => None,
                },
                name => (name == field).then_some(offset),
            }
        })
    }
}

pub struct Structure<'a> {
    types: &'a Types,
    name: &'a str,
    fields: Struct,
}

impl Structure<'_> {
    pub fn size(&self) -> u32 {
        self.fields.size() as u32
    }

    pub fn offset(&self, field: &str) -> Result<u32, StartError> {
        let lacking = || StartError::Lacking(format!("the field {field} of struct {}", self.name));
        self.types.find(&self.fields, field).ok_or_else(lacking)
    }
}
