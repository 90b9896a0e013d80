use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::unwind::{Step, Truncation};

const IP: u64 = 0x40_1000;
const CALLER: u64 = 0x40_2005;
const SP: u64 = 0x7000_0000;
const BP: u64 = SP + 0x100;
const BX: u64 = SP + 0x200;
const RDI: Register = Register::from_dwarf(5).unwrap();
const R9: Register = Register::from_dwarf(9).unwrap();

fn interrupted_at(ip: u64, bp: u64) -> Registers {
    let mut general = [0; 16];
    (general[3], general[5], general[6], general[7], general[9]) = (BX, CALLER, bp, SP, 4);
    Registers::interrupted(ip, general)
}

fn leaf() -> Registers {
    interrupted_at(IP, BP)
}

/// Steps over a stack that has only the given words.
fn run(rule: Rule, registers: &mut Registers, stack: &[(u64, u64)]) -> Result<Step, Truncation> {
    let read = |address| Some(stack.iter().find(|word| word.0 == address)?.1);
    step(&rule.pack(), registers, read)
}

fn caller(rule: Rule, mut registers: Registers, stack: &[(u64, u64)]) -> Registers {
    assert_eq!(run(rule, &mut registers, stack), Ok(Step::Caller));
    registers
}

fn saving(cfa: Cfa, bp: Saved, bx: Saved) -> Rule {
    Rule::Frame { cfa, return_address: ReturnAddress::OnStack, bp, bx }
}

fn frame(cfa: Cfa) -> Rule {
    saving(cfa, Saved::Unchanged, Saved::Unchanged)
}

fn offset(base: Register, offset: i32) -> Cfa {
    Cfa::Offset { base, offset }
}

fn stored(base: Register, index: Option<Register>, offset: i32, addend: i16) -> Cfa {
    Cfa::Stored { base, index, offset, addend }
}

#[test]
fn some_rules_end_the_walk() {
    for (rule, end) in [
        (Rule::Outermost, Ok(Step::Outermost)),
        (Rule::Unsupported, Err(Truncation::UnsupportedRule)),
        (Rule::Unreadable, Err(Truncation::UnreadableFile)),
    ] {
        assert_eq!(run(rule, &mut leaf(), &[]), end);
    }
}

#[test]
fn a_caller_is_inside_its_call_and_keeps_only_saved_registers() {
    assert_eq!(leaf().instruction(), IP);
    let caller = caller(frame(offset(Register::SP, 8)), leaf(), &[(SP, CALLER)]);
    assert_eq!(caller.instruction(), CALLER - 1);
    let registers = [Register::SP, Register::BP, Register::BX, R9].map(|it| caller.get(it));
    assert_eq!(registers, [Some(SP + 8), Some(BP), Some(BX), None]);
}

#[test]
fn the_frame_address_is_found_in_each_way() {
    const CFA: u64 = SP + 0x400;
    for (cfa, word) in [
        (offset(Register::SP, 0x400), (0, 0)),
        (offset(Register::BP, 0x300), (0, 0)),
        (offset(Register::BX, 0x200), (0, 0)),
        (stored(Register::BP, None, -8, 0), (BP - 8, CFA)),
        (stored(Register::SP, None, 40, 8), (SP + 40, CFA - 8)),
        (stored(Register::SP, Some(R9), 8, 8), (SP + 40, CFA - 8)),
    ] {
        let caller = caller(frame(cfa), leaf(), &[word, (CFA - 8, CALLER)]);
        assert_eq!(caller.stack_pointer(), CFA, "{cfa:?}");
        assert_eq!(caller.instruction(), CALLER - 1);
    }
}

#[test]
fn a_plt_stub_pushes_a_word_partway() {
    let rule = frame(Cfa::Plt { pushed_at: 11 });
    for (distance, cfa) in [(0, SP + 8), (10, SP + 8), (11, SP + 16), (16, SP + 8)] {
        let caller = caller(rule, interrupted_at(IP + distance, BP), &[(cfa - 8, CALLER)]);
        assert_eq!(caller.stack_pointer(), cfa);
    }
}

#[test]
fn saved_registers_are_restored_from_the_callees_values() {
    let rule = saving(offset(Register::SP, 24), Saved::AtCfa(-16), Saved::AtBp(-8));
    let caller = caller(rule, leaf(), &[(SP + 16, CALLER), (SP + 8, 1), (BP - 8, 2)]);
    assert_eq!(caller.get(Register::BP), Some(1));
    assert_eq!(caller.get(Register::BX), Some(2));
}

#[test]
fn a_lost_register_stops_only_the_rule_that_needs_it() {
    let stack = [(SP, CALLER), (SP + 8, CALLER)];
    let rule = saving(offset(Register::SP, 8), Saved::Lost, Saved::AtCfa(-64));
    let lost = caller(rule, leaf(), &stack);
    caller(frame(offset(Register::SP, 8)), lost, &stack);
    for cfa in
        [offset(Register::BP, 16), offset(Register::BX, 16), stored(Register::SP, Some(R9), 0, 0)]
    {
        let result = run(frame(cfa), &mut { lost }, &stack);
        assert_eq!(result, Err(Truncation::LostRegister));
    }
}

#[test]
fn vfork_keeps_its_return_address_in_a_register() {
    let rule = Rule::Frame {
        cfa: offset(Register::SP, 0),
        return_address: ReturnAddress::In(RDI),
        bp: Saved::Unchanged,
        bx: Saved::Unchanged,
    };
    let caller = caller(rule, leaf(), &[]);
    assert_eq!((caller.instruction(), caller.stack_pointer()), (CALLER - 1, SP));
}

#[test]
fn a_null_or_wild_return_address_is_no_end() {
    let result = |stack| run(frame(offset(Register::SP, 8)), &mut leaf(), stack);
    assert_eq!(result(&[(SP, 0)]), Err(Truncation::NullReturn));
    for stack in [&[][..], &[(SP, 1)], &[(SP, u64::MAX)]] {
        assert_eq!(result(stack), Err(Truncation::UnreadableStack));
    }
}

#[test]
fn a_coroutines_stack_ends_at_a_return_address_that_no_call_made() {
    let plain = frame(offset(Register::SP, 8));
    let no_call = Rule::Frame {
        cfa: offset(Register::SP, 8),
        return_address: ReturnAddress::OfLeaf,
        bp: Saved::Unchanged,
        bx: Saved::Unchanged,
    };
    let first = caller(no_call, leaf(), &[(SP, CALLER)]);
    assert_eq!(first.frame_address(&no_call.pack()), CALLER);
    assert_eq!(run(no_call, &mut { first }, &[(SP + 8, CALLER)]), Ok(Step::Outermost));
    assert_eq!(run(plain, &mut { first }, &[(SP + 8, 0)]), Ok(Step::Outermost));
}

#[test]
fn a_goroutines_stack_is_found_wherever_it_has_moved() {
    const GOROUTINE: u64 = 0xc000_0000;
    let rule = frame(Cfa::Goroutine { note: 40, offset: 16 });
    let moved = [(SP + 40, 0x100), (SP + 48, GOROUTINE), (GOROUTINE + 8, 0x9100), (0x9008, CALLER)];
    let none = [(SP + 40, 0x9000), (SP + 48, 0), (0x9008, CALLER)];
    for stack in [&moved[..], &none] {
        assert_eq!(caller(rule, leaf(), stack).stack_pointer(), 0x9010);
    }
}

#[test]
fn a_frame_pointer_gives_the_caller_and_its_frame_pointer() {
    let caller = caller(Rule::FramePointer, leaf(), &[(BP, 0x5000), (BP + 8, CALLER)]);
    assert_eq!(caller.instruction(), CALLER - 1);
    let registers = [Register::SP, Register::BP, Register::BX].map(|it| caller.get(it));
    assert_eq!(registers, [Some(BP + 16), Some(0x5000), None]);
}

#[test]
fn what_is_not_a_frame_pointer_is_not_followed() {
    for (bp, callers_bp, return_address) in [
        (0, BP, CALLER),
        (BP + 1, BP, CALLER),
        (u64::MAX - 15, BP, CALLER),
        (BP, BP, CALLER),
        (BP, 0, 7),
        // These are frames of other stacks.
        (SP - 16, BP, CALLER),
        (SP + (32 << 10), BP, CALLER),
    ] {
        let stack = [(bp, callers_bp), (bp + 8, return_address)];
        let result = run(Rule::FramePointer, &mut interrupted_at(IP, bp), &stack);
        assert_eq!(result, Err(Truncation::NoRules));
    }
}

#[test]
fn a_signal_frame_restores_every_register() {
    // `struct sigcontext`: r8 to r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip.
    let numbers = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7];
    let values = numbers.map(|number| SP + 0x1000 + number).into_iter().chain([IP]);
    let mut stack: Vec<_> = (SP + 48..).step_by(8).zip(values).collect();
    let trampoline = caller(frame(offset(Register::SP, 8)), leaf(), &[(SP, CALLER)]);

    let general = std::array::from_fn(|number| SP + 0x1000 + number as u64);
    let interrupted = caller(Rule::Signal, trampoline, &stack);
    assert_eq!(interrupted, Registers::interrupted(IP, general));

    stack.pop();
    let result = run(Rule::Signal, &mut { trampoline }, &stack);
    assert_eq!(result, Err(Truncation::UnreadableStack));
}

fn any_rule() -> impl Strategy<Value = Rule> {
    let register = || (0..16_u16).prop_map(|number| Register::from_dwarf(number).unwrap());
    let optional = || prop::option::of(register());
    let saved = || {
        prop_oneof![
            Just(Saved::Unchanged),
            Just(Saved::Lost),
            any::<i16>().prop_map(Saved::AtCfa),
            any::<i16>().prop_map(Saved::AtBp),
        ]
    };
    let cfa = prop_oneof![
        (register(), any::<i32>()).prop_map(|(base, by)| offset(base, by)),
        (register(), optional(), any::<i32>(), any::<i16>())
            .prop_map(|(base, index, offset, addend)| stored(base, index, offset, addend)),
        (0..16_u8).prop_map(|pushed_at| Cfa::Plt { pushed_at }),
        any::<(u8, i32)>().prop_map(|(note, offset)| Cfa::Goroutine { note, offset }),
    ];
    let frame =
        (cfa, optional(), saved(), saved()).prop_map(|(cfa, register, bp, bx)| Rule::Frame {
            cfa,
            return_address: register.map_or(ReturnAddress::OnStack, ReturnAddress::In),
            bp,
            bx,
        });
    let bare = prop::sample::select(
        &[Rule::Unsupported, Rule::Unreadable, Rule::Outermost, Rule::FramePointer, Rule::Signal][..],
    );
    prop_oneof![1 => bare, 4 => frame]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4096,
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn packing_keeps_a_rule(rule in any_rule()) {
        prop_assert_eq!(rule.pack().unpack(), rule);
    }

    #[test]
    fn any_bits_are_a_rule_that_steps_over_any_stack(
        kind in 0..12_u8, mut bits: [u8; 16], general: [u64; 16], word: u64,
    ) {
        bits[0] = kind;
        let rule = bytemuck::pod_read_unaligned::<PackedRule>(&bits).unpack();
        prop_assert_eq!(rule.pack().unpack(), rule);
        let mut registers = Registers::interrupted(IP, general);
        if step(&rule.pack(), &mut registers, |_| Some(word)) == Ok(Step::Caller) {
            prop_assert!(registers.get(Register::SP).is_some());
        }
    }
}
