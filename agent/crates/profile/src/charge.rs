//! Chooses the frame whose own cost ("self") a sample is. That is usually the leaf.
//!
//! But every stack of a wait ends in the scheduler, and every stack of an allocation in `malloc`. A
//! ranking of those would say nothing, so such events charge a caller.

use cairn_ebpf::sampling::Tag;

use crate::event::Event;
use crate::frame::FrameKind;
use crate::id::Id;
use crate::sample::Sample;
use crate::stack::Location;

impl Event {
    /// The caller that a stack is charged to, and its distance from the leaf. `None` unless this
    /// event's stacks end alike.
    ///
    /// It is the innermost interpreted function, or else the innermost function outside the kernel
    /// and the C library. A probed function, and one that only allocates for its caller, are passed
    /// over too.
    pub fn charged_caller<'a>(
        &self,
        tag: Option<Tag>,
        leaf_first: impl Iterator<Item = &'a Id<Location>> + Clone,
    ) -> Option<(usize, &'a Id<Location>)> {
        if !self.ends_alike(tag) {
            return None;
        }
        let is_user =
            |it: &Location| !matches!(it.function().kind, FrameKind::Marker | FrameKind::Kernel);
        let is_passed_over =
            |it: &Location| it.is_in_c_library() || self.is_of_allocations() && it.only_allocates();
        let mut user = leaf_first.enumerate().filter(|(_, it)| is_user(it));
        let mut callers = user.clone().skip(self.is_of_one_function().into());
        (callers.clone().find(|(_, it)| it.function().kind == FrameKind::Interpreted))
            .or_else(|| callers.find(|(_, it)| !is_passed_over(it)))
            .or_else(|| user.next())
    }
}

impl Sample {
    pub fn self_frame(&self, event: &Event) -> Option<&Id<Location>> {
        let mut frames = self.stack.leaf_first();
        let caller = event.charged_caller(self.attributes.tag, frames.clone());
        (caller.map(|(_, location)| location))
            .or_else(|| frames.clone().find(|it| it.function().kind != FrameKind::Marker))
            .or_else(|| frames.next())
    }
}
