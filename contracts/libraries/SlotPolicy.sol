// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

/// @notice Says which lane a lease's next claim draws from. `tidegate.scheduling.choose_lane` is its twin.
library SlotPolicy {
    enum Choice {
        Interactive,
        Batch,
        Nothing
    }

    struct Limits {
        uint256 slots;
        uint256 reserved; // Batch is granted only while more than this many slots are free.
        uint256 batchQuota; // The most slots that batch may hold; 0 is no quota.
        uint256 interactiveWeight; // At least 1.
        uint256 batchWeight; // 0 is strict priority.
    }

    /// @dev Batch earns its weight in credit at each contended choice and pays the sum of the weights for a turn,
    /// which spreads its turns evenly through a round.
    /// @return The lane, and the credit to pass to the next call.
    function choose(
        Limits memory limits,
        uint256 heldInteractive,
        uint256 heldBatch,
        bool interactiveWaits,
        bool batchWaits,
        uint256 credit
    ) internal pure returns (Choice, uint256) {
        if (heldInteractive + heldBatch >= limits.slots) return (Choice.Nothing, credit);
        if (!batchWaits || !batchFits(limits, heldInteractive, heldBatch)) {
            return (interactiveWaits ? Choice.Interactive : Choice.Nothing, credit);
        }
        if (!interactiveWaits) return (Choice.Batch, credit);

        uint256 round = limits.interactiveWeight + limits.batchWeight;
        // The remainder drops credit left over from larger weights.
        credit = credit % round + limits.batchWeight;
        return credit >= round ? (Choice.Batch, credit - round) : (Choice.Interactive, credit);
    }

    function batchFits(Limits memory limits, uint256 heldInteractive, uint256 heldBatch) private pure returns (bool) {
        return heldInteractive + heldBatch + limits.reserved < limits.slots
            && (limits.batchQuota == 0 || heldBatch < limits.batchQuota);
    }
}
