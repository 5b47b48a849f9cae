// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {SlotPolicy} from "../../contracts/libraries/SlotPolicy.sol";
import {Proof} from "./Proof.sol";

/// @notice Invariants 4, 5 and 6 for one choice. The types hold every value that the queue can pass.
contract SlotProofs is Proof {
    struct Case {
        uint32 slots;
        uint32 reserved;
        uint32 quota;
        uint8 interactiveWeight;
        uint8 batchWeight;
        uint16 interactive;
        uint16 batch;
        bool interactiveWaits;
        bool batchWaits;
        uint16 credit;
    }

    function check_noChoicePassesALimit(Case memory given) external pure {
        (SlotPolicy.Choice choice,) = choose(given);
        if (choice == SlotPolicy.Choice.Interactive) assert(interactiveIsEligible(given));
        if (choice == SlotPolicy.Choice.Batch) assert(batchIsEligible(given));
    }

    function check_noSlotIdlesWhileEligibleWorkWaits(Case memory given) external pure {
        (SlotPolicy.Choice choice,) = choose(given);
        if (choice == SlotPolicy.Choice.Nothing) assert(!interactiveIsEligible(given) && !batchIsEligible(given));
    }

    function check_strictPriorityNeverPassesARequest(Case memory given) external pure {
        assume(given.batchWeight == 0 && given.interactiveWaits);
        (SlotPolicy.Choice choice,) = choose(given);
        assert(choice != SlotPolicy.Choice.Batch);
    }

    /// @dev Summed over n contended choices, of which b went to batch: n * batchWeight - b * round is the change in
    /// credit, which is less than one round. So b is within 1 of batch's share, over any run.
    /// @custom:halmos --solver-command "python audit/integer_solver.py"
    function check_creditIsWhatBatchIsOwed(Case memory given) external pure {
        assume(interactiveIsEligible(given) && batchIsEligible(given));
        (SlotPolicy.Choice choice, uint256 credit) = choose(given);
        uint256 round = uint256(given.interactiveWeight) + given.batchWeight;
        assert(credit < round);
        if (given.credit >= round) return;
        assert(credit + (choice == SlotPolicy.Choice.Batch ? round : 0) == uint256(given.credit) + given.batchWeight);
    }

    function check_onlyContendedChoicesChangeCredit(Case memory given) external pure {
        assume(!interactiveIsEligible(given) || !batchIsEligible(given));
        (, uint256 credit) = choose(given);
        assert(credit == given.credit);
    }

    function choose(Case memory given) private pure returns (SlotPolicy.Choice, uint256) {
        assume(given.interactiveWeight != 0);
        SlotPolicy.Limits memory limits =
            SlotPolicy.Limits(given.slots, given.reserved, given.quota, given.interactiveWeight, given.batchWeight);
        return SlotPolicy.choose(
            limits, given.interactive, given.batch, given.interactiveWaits, given.batchWaits, given.credit
        );
    }

    function interactiveIsEligible(Case memory given) private pure returns (bool) {
        return given.interactiveWaits && free(given) > 0;
    }

    function batchIsEligible(Case memory given) private pure returns (bool) {
        return given.batchWaits && free(given) > given.reserved && (given.quota == 0 || given.batch < given.quota);
    }

    function free(Case memory given) private pure returns (uint256) {
        uint256 held = uint256(given.interactive) + given.batch;
        return held < given.slots ? given.slots - held : 0;
    }
}
