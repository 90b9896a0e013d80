use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::unwind::{Step, Truncation};

const CALLER: u64 = 0x40_2004;
const OUTER: u64 = 0x40_3008;
const SP: u64 = 0x7000_0000;
const FP: u64 = SP + 0x100;
const SIGNATURE: u64 = 0x5a << 48;

fn leaf() -> Registers {
    Registers::interrupted(0x40_1000, SP, FP, CALLER | SIGNATURE, (1 << 48) - 1)
}

/// The instruction and the stack pointer after these rules, on a stack of only the given words.
fn walk(rules: &[Rule], stack: &[(u64, u64)]) -> Result<(u64, u64), Truncation> {
    let mut registers = leaf();
    for &rule in rules {
        let read = |address| Some(stack.iter().find(|word| word.0 == address)?.1);
        assert_eq!(step(&rule.pack(), &mut registers, read)?, Step::Caller);
    }
    Ok((registers.instruction(), registers.stack_pointer()))
}

fn with_record(cfa: Cfa, record: i32) -> Rule {
    Rule::Frame { cfa, lr: Saved::AtCfa(record + 8), fp: Saved::AtCfa(record), x20: Saved::Lost }
}

#[test]
fn only_an_interrupted_frame_returns_by_its_link_register() {
    assert_eq!(walk(&[Rule::LEAF], &[]), Ok((CALLER - 1, SP)));
    assert_eq!(walk(&[Rule::LEAF, Rule::LEAF], &[]), Err(Truncation::LostRegister));
}

#[test]
fn a_saved_return_address_loses_its_signature() {
    let stack = [(FP, 0), (FP + 8, OUTER | SIGNATURE)];
    for rule in
        [with_record(Cfa::Sp(0x110), -16), with_record(Cfa::Fp(16), -16), Rule::FramePointer]
    {
        assert_eq!(walk(&[rule], &stack), Ok((OUTER - 1, FP + 16)));
    }
}

#[test]
fn after_a_frame_pointer_the_callers_frame_is_found_by_its_record() {
    let stack = [(FP, FP + 0x80), (FP + 8, CALLER), (FP + 0x88, OUTER)];
    let rules = [Rule::FramePointer, with_record(Cfa::Sp(48), -48)];
    assert_eq!(walk(&rules, &stack), Ok((OUTER - 1, FP + 0x80 + 48)));
}

#[test]
fn a_jits_padding_is_dropped_but_not_the_locals_of_code_with_its_own_record() {
    let sp_after = |below: u64| {
        let mut registers = Registers::interrupted(0x40_1000, FP - below, FP, 0, u64::MAX);
        drop_jit_padding(&with_record(Cfa::Sp(192), -192).pack(), &mut registers);
        registers.stack_pointer()
    };
    assert_eq!([0, 16, 32, 80].map(sp_after), [FP, FP, FP, FP - 80]);
}

#[test]
fn x20_is_kept_restored_or_lost() {
    let after = |x20| {
        let rule =
            Rule::Frame { cfa: Cfa::Sp(48), lr: Saved::AtCfa(-40), fp: Saved::AtCfa(-48), x20 };
        let mut registers = leaf().with_x20(7);
        let read = |address| Some(if address == SP + 24 { 9 } else { OUTER });
        step(&rule.pack(), &mut registers, read).map(|_| registers.x20())
    };
    let places = [Saved::Unchanged, Saved::AtCfa(-24), Saved::Lost, Saved::AtCfa(-4000)];
    assert_eq!(places.map(after), [7, 9, 0, 0].map(Ok));
}

#[test]
fn a_signal_frame_gives_back_the_link_register() {
    let stack = [(SP + 544, 0), (SP + 552, OUTER), (SP + 560, 0x9000), (SP + 568, CALLER)];
    assert_eq!(walk(&[Rule::Signal], &stack), Ok((CALLER, 0x9000)));
    assert_eq!(walk(&[Rule::Signal, Rule::LEAF], &stack), Ok((OUTER - 1, 0x9000)));
}

#[test]
fn a_call_into_c_leads_back_to_its_goroutine() {
    let stack = [(SP, 0x5000), (SP + 8, 0x100), (0x5008, 0x9100), (0x9000, OUTER)];
    assert_eq!(walk(&[with_record(Cfa::Goroutine(16), -24)], &stack), Ok((OUTER - 1, 0x9010)));
}

proptest! {
    #![proptest_config(ProptestConfig {
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn any_bits_are_a_rule_that_steps_over_any_stack(
        kind in 0..9_u8, mut bits: [u8; 16], words: [u64; 4], word: Option<u64>,
    ) {
        bits[..4].copy_from_slice(&[kind, word.unwrap_or(0) as u8 % 3, words[0] as u8 % 3, words[1] as u8]);
        let rule = bytemuck::cast::<_, PackedRule>(bits).unpack();
        prop_assert_eq!(rule.pack().unpack(), rule);
        let mut registers = Registers::interrupted(words[0], words[1], words[2], words[3], u64::MAX >> 16);
        if step(&rule.pack(), &mut registers, |_| word) == Ok(Step::Caller) && rule != Rule::Signal {
            prop_assert!(registers.instruction() < 1 << 48);
        }
    }
}
