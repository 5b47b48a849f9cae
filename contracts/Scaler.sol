// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {AccessManaged} from "@openzeppelin/contracts/access/manager/AccessManaged.sol";
import {IRequestQueue} from "./interfaces/IRequestQueue.sol";
import {IScaler} from "./interfaces/IScaler.sol";
import {Bounds} from "./libraries/Bounds.sol";
import {Bucket, DemandWindow, Load} from "./libraries/DemandWindow.sol";
import {ScalingPolicy} from "./libraries/ScalingPolicy.sol";

/// @title Scaler
/// @notice See `IScaler`.
contract Scaler is IScaler, AccessManaged {
    using DemandWindow for DemandWindow.Window;

    IRequestQueue public immutable queue;
    /// @inheritdoc IScaler
    uint256 public immutable bucketSeconds;
    /// @inheritdoc IScaler
    uint256 public immutable bucketCount;

    /// @inheritdoc IScaler
    uint256 public changedAt;

    ScalingPolicy.Settings private _scaling;
    ScalingPolicy.Shift[] private _schedule;
    mapping(bool isBatch => DemandWindow.Window) private _windows;

    /// @param queue_ The address at which the pool's queue is about to be deployed.
    constructor(
        address authority_,
        IRequestQueue queue_,
        uint256 bucketSeconds_,
        uint256 bucketCount_,
        ScalingPolicy.Settings memory scaling
    ) AccessManaged(authority_) {
        Bounds.check("bucketSeconds", bucketSeconds_, 1, 1 hours);
        Bounds.check("bucketCount", bucketCount_, 2, DemandWindow.MAX_BUCKETS);
        queue = queue_;
        bucketSeconds = bucketSeconds_;
        bucketCount = bucketCount_;
        _setScaling(scaling, bucketCount_);
    }

    /// @inheritdoc IScaler
    function archive(bool isBatch, Bucket bucket) external {
        if (msg.sender != address(queue)) revert NotQueue();
        _windows[isBatch].archive(bucket, bucketSeconds);
    }

    /// @inheritdoc IScaler
    function setScaling(ScalingPolicy.Settings calldata scaling) external restricted {
        changedAt = block.timestamp;
        _setScaling(scaling, bucketCount);
    }

    /// @inheritdoc IScaler
    function setSchedule(ScalingPolicy.Shift[] calldata schedule) external restricted {
        Bounds.check("shifts", schedule.length, 0, ScalingPolicy.MAX_SHIFTS);
        changedAt = block.timestamp;
        delete _schedule;
        for (uint256 i; i < schedule.length; ++i) {
            ScalingPolicy.validate(schedule[i]);
            _schedule.push(schedule[i]);
        }
        emit ScheduleSet(schedule);
    }

    /// @inheritdoc IScaler
    function decide(ScalingPolicy.Fleet calldata fleet)
        external
        view
        returns (ScalingPolicy.Decision memory decision, uint256 nodeSlots, uint256 maxNodes)
    {
        IRequestQueue.Backlog memory backlog = queue.backlog();
        ScalingPolicy.Demand memory demand = ScalingPolicy.Demand({
            bucketSeconds: bucketSeconds,
            window: _windows[false].recent(backlog.interactiveBucket, bucketSeconds, bucketCount),
            forecast: _forecast(backlog.interactiveBucket),
            waiting: backlog.waiting,
            waitingChunks: backlog.waitingChunks,
            jobs: backlog.jobs
        });
        ScalingPolicy.Settings memory scaling = _scaling;
        decision = ScalingPolicy.decide(scaling, _schedule, demand, fleet, block.timestamp);
        return (decision, scaling.nodeSlots, scaling.maxNodes);
    }

    /// @inheritdoc IScaler
    function window(bool isBatch) external view returns (Load[] memory) {
        IRequestQueue.Backlog memory backlog = queue.backlog();
        Bucket open = isBatch ? backlog.batchBucket : backlog.interactiveBucket;
        return _windows[isBatch].read(open, bucketSeconds, bucketCount);
    }

    /// @inheritdoc IScaler
    function forecast() external view returns (Load memory) {
        return _forecast(queue.backlog().interactiveBucket);
    }

    /// @inheritdoc IScaler
    function getSettings()
        external
        view
        returns (ScalingPolicy.Settings memory scaling, ScalingPolicy.Shift[] memory schedule)
    {
        return (_scaling, _schedule);
    }

    function _setScaling(ScalingPolicy.Settings memory scaling, uint256 buckets) private {
        ScalingPolicy.validate(scaling, buckets);
        _scaling = scaling;
        emit ScalingSet(scaling);
    }

    function _forecast(Bucket open) private view returns (Load memory) {
        return _windows[false].forecast(open, bucketSeconds, block.timestamp + _scaling.leadSeconds);
    }
}
