//! Split DWARF. The program has a *skeleton* of each unit, with its lines. The functions are in a
//! `.dwo` file for each unit, or in one `.dwp` package of them all. An ID ties the two together.

use std::num::NonZeroUsize;
use std::rc::Rc;

use gimli::{DwarfPackage, DwoId, Reader as _, SectionId};
use lru::LruCache;

use super::section::Reader;
use super::units::{Sections, Unit, Units};
use crate::image::Image;
use crate::protocol::SplitFile;

/// How many units stay open. Each may hold a descriptor.
pub const OPEN_UNITS: NonZeroUsize = NonZeroUsize::new(16).unwrap();

pub struct SplitUnits {
    package: Option<(DwarfPackage<Reader>, Sections)>,
    /// `None` for a unit whose file has been asked for and has not come.
    units: LruCache<DwoId, Option<(Unit, Option<Sections>)>>,
    /// The skeleton whose file was asked for last.
    awaited: Option<Unit>,
}

impl SplitUnits {
    pub fn new() -> Self {
        Self { package: None, units: LruCache::new(OPEN_UNITS), awaited: None }
    }

    /// The other half of `skeleton`. The first time that it is missing, the error says where it is.
    pub fn get(&mut self, skeleton: &Unit) -> Result<Option<Unit>, SplitFile> {
        let Some(id) = skeleton.parsed.dwo_id else { return Ok(None) };
        if let Some(known) = self.units.get(&id) {
            return Ok(known.as_ref().map(|(unit, _)| unit.clone()));
        }
        let packaged = self.packaged(skeleton);
        self.units.put(id, packaged.clone().map(|unit| (unit, None)));
        let name = skeleton.parsed.dwo_name().ok().flatten().and_then(|it| skeleton.string(it));
        let file =
            name.map(|name| SplitFile { directory: skeleton.directory(), name: name.into() });
        match file.filter(|file| packaged.is_none() && file.is_valid()) {
            Some(file) => {
                self.awaited = Some(skeleton.clone());
                Err(file)
            }
            None => Ok(packaged),
        }
    }

    /// Takes a `.dwo` file or a package, if it has the unit that was asked for.
    pub fn attach(&mut self, image: &Rc<Image>) -> Option<()> {
        let (skeleton, mut sections) = (self.awaited.clone()?, Sections::new(image));
        let mut open = |id| sections.open(id, ".dwo");
        let found = if open(SectionId::DebugCuIndex).ok()?.is_empty() {
            let mut dwarf = gimli::Dwarf::load(open).ok()?;
            dwarf.make_dwo(&skeleton.file.dwarf);
            (join(&skeleton, dwarf)?, Some(sections))
        } else {
            let package = DwarfPackage::load(open, Reader::open(image, None, "")).ok()?;
            let dwarf = package.find_cu(skeleton.parsed.dwo_id?, &skeleton.file.dwarf).ok()??;
            self.package = Some((package, sections));
            (join(&skeleton, dwarf)?, None)
        };
        self.units.put(skeleton.parsed.dwo_id?, Some(found));
        self.awaited = None;
        Some(())
    }

    fn packaged(&self, skeleton: &Unit) -> Option<Unit> {
        let (package, _) = self.package.as_ref()?;
        join(skeleton, package.find_cu(skeleton.parsed.dwo_id?, &skeleton.file.dwarf).ok()??)
    }

    pub fn rest(&self) {
        let files = self.units.iter().filter_map(|(_, unit)| unit.as_ref()?.1.as_ref());
        files.chain(self.package.iter().map(|(_, sections)| sections)).for_each(Sections::rest);
    }
}

/// The unit in `dwarf` that has the skeleton's ID, completed with the skeleton's line table.
fn join(skeleton: &Unit, mut dwarf: gimli::Dwarf<Reader>) -> Option<Unit> {
    dwarf.debug_line_str = skeleton.file.dwarf.debug_line_str.clone();
    let mut units = dwarf.units().map_while(Result::ok).filter_map(|it| dwarf.unit(it).ok());
    let mut unit = units.find(|unit| unit.dwo_id == skeleton.parsed.dwo_id)?;
    unit.copy_relocated_attributes(&skeleton.parsed);
    unit.line_program.clone_from(&skeleton.parsed.line_program);
    unit.comp_dir.clone_from(&skeleton.parsed.comp_dir);
    Some(Unit { file: Units::new(dwarf, None), parsed: Rc::new(unit) })
}
