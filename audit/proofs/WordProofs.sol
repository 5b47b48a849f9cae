// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {BillingWord, BillingWords} from "../../contracts/allocator/BillingWord.sol";
import {LeaseWord} from "../../contracts/allocator/LeaseWord.sol";
import {ClaimWord, RequestWord, RequestWords} from "../../contracts/queue/TicketWords.sol";
import {Proof} from "./Proof.sol";

/// @notice The packed words that every claim and renewal writes: a value that fits its field spills into no other.
contract WordProofs is Proof {
    function check_aRequestKeepsItsFields(
        address payer,
        uint32 deadline,
        uint24 units,
        uint16 termsId,
        uint8 inputs,
        bool isInline
    ) external pure {
        RequestWord open = RequestWords.pack(payer, deadline, units, termsId, inputs, isInline);
        RequestWord closed = open.closed();
        assert(open.isOpen() && !closed.isOpen() && RequestWord.unwrap(open) - RequestWord.unwrap(closed) == 1);
        assert(open.payer() == payer && open.deadline() == deadline && open.units() == units);
        assert(open.termsId() == termsId && open.inputs() == inputs && open.isInline() == isInline);
    }

    function check_aClaimKeepsItsFields(ClaimWord before, uint32 lease, uint32 expiry, uint32 lap, uint32 position)
        external
        pure
    {
        assume(before.attempts() <= 10 && position < 2 ** 28);
        ClaimWord held = before.granted(lease, expiry).onLap(lap);
        assert(held.lease() == lease && held.expiry() == expiry && held.lap() == lap);
        assert(held.attempts() == before.attempts() + 1 && held.retryPosition() == 0);
        ClaimWord waiting = held.unheld(position);
        assert(waiting.lease() == 0 && waiting.attempts() == held.attempts() && waiting.retryPosition() == position);
    }

    function check_billingKeepsItsFields(uint32 offer, uint32 time, uint24 term, uint16 cap, uint16 start, uint32 paid)
        external
    {
        assume(term <= 1 days && cap <= 4 hours && start <= 4 hours);
        CHEATS.warp(time);
        BillingWord opened = BillingWords.opening(offer, term, cap);
        assert(opened.paidStartSeconds() == cap && opened.paidSeconds() == 0);
        BillingWord later = opened.withPaidSeconds(~paid).withPaidStartSeconds(start).withPaidSeconds(paid);
        assert(later.offer() == offer && later.openedAt() == time && later.minSeconds() == term);
        assert(later.paidStartSeconds() == start && later.paidSeconds() == paid);
    }

    function check_aRenewalChangesOnlyItsFields(
        LeaseWord before,
        uint32 time,
        uint32 expiry,
        uint32 reserved,
        bool fees
    ) external {
        assume(reserved < 2 ** 29);
        CHEATS.warp(time);
        LeaseWord lease = before.renewed(expiry, reserved).usingFees(fees);
        assert(lease.expiry() == expiry && lease.attestedAt() == time && lease.reservedSeconds() == reserved);
        assert(lease.strikes() == 0 && lease.usedFees() == (fees || before.usedFees()));
        assert(lease.pricePerHour() == before.pricePerHour() && lease.slots() == before.slots());
        assert(lease.billedFrom() == before.billedFrom() && lease.drainedAt() == before.drainedAt());
        assert(LeaseWord.unwrap(lease) % 8 == LeaseWord.unwrap(before) % 8);
    }
}
