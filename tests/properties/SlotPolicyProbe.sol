// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {SlotPolicy} from "contracts/libraries/SlotPolicy.sol";

contract SlotPolicyProbe {
    function choose(
        SlotPolicy.Limits memory limits,
        uint256 heldInteractive,
        uint256 heldBatch,
        bool interactiveWaits,
        bool batchWaits,
        uint256 credit
    ) external pure returns (SlotPolicy.Choice choice, uint256 nextCredit) {
        return SlotPolicy.choose(limits, heldInteractive, heldBatch, interactiveWaits, batchWaits, credit);
    }
}
