// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Bucket, Load} from "../libraries/DemandWindow.sol";
import {ScalingPolicy} from "../libraries/ScalingPolicy.sol";

/// @title One pool's memory of demand, and the policy that turns it into a target.
/// @notice Holds no money and opens no lease. Whatever it decides, the allocator's budget limits what is spent.
interface IScaler {
    event ScalingSet(ScalingPolicy.Settings scaling);
    event ScheduleSet(ScalingPolicy.Shift[] schedule);

    error NotQueue();

    /// @notice Queue: hands over a lane's bucket once a later one has opened.
    function archive(bool isBatch, Bucket bucket) external;

    /// @notice Admin: sets the scaling policy.
    function setScaling(ScalingPolicy.Settings calldata scaling) external;

    /// @notice Admin: replaces the schedule with up to 8 shifts.
    function setSchedule(ScalingPolicy.Shift[] calldata schedule) external;

    /// @notice The policy's decision for `fleet` at this moment, and the two settings needed to carry it out.
    function decide(ScalingPolicy.Fleet calldata fleet)
        external
        view
        returns (ScalingPolicy.Decision memory decision, uint256 nodeSlots, uint256 maxNodes);

    /// @notice What a lane took in during each bucket of the window, newest first. Each batch input is a request.
    function window(bool isBatch) external view returns (Load[] memory);

    /// @notice The interactive load per hour that the daily profile expects `leadSeconds` from now.
    function forecast() external view returns (Load memory);

    /// @notice The current settings.
    function getSettings()
        external
        view
        returns (ScalingPolicy.Settings memory scaling, ScalingPolicy.Shift[] memory schedule);

    /// @notice When the admin last set the policy or the schedule; 0 if never.
    function changedAt() external view returns (uint256);

    /// @notice The length of a bucket.
    function bucketSeconds() external view returns (uint256);

    /// @notice How many buckets the window has.
    function bucketCount() external view returns (uint256);
}
