// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {Bounds} from "./Bounds.sol";
import {Bucket, DemandWindow, Load} from "./DemandWindow.sol";

/// @notice A pure function from demand, backlog and fleet to the number of nodes that a pool should have.
/// @dev A "node" here is a standard node of `nodeSlots` slots; a lease with twice the slots counts as two.
library ScalingPolicy {
    using DemandWindow for Bucket;

    uint256 internal constant MAX_NODES = 1024;
    uint256 internal constant MAX_SHIFTS = 8;
    /// @dev Needs are counted in millionths of a node.
    uint256 private constant ONE_NODE = 1e6;
    /// @dev The profile rents nothing for less, so that a quiet pool still reaches zero.
    uint256 private constant LEAST_FORECAST = ONE_NODE / 4;
    /// @dev A job that is nearly due is planned over this long, so that it can't ask for the whole fleet.
    uint256 private constant SHORTEST_PLAN = 5 minutes;

    enum Level {
        Low,
        Medium,
        High
    }

    enum Signal {
        Down,
        Maintain,
        Up
    }

    enum Cause {
        None,
        Offers,
        Budget,
        Ceiling
    }

    struct Settings {
        uint16 minNodes;
        uint16 maxNodes;
        uint16 spareNodes; // Kept warm on top of what demand needs.
        uint16 nodeSlots;
        uint32 requestsPerNodeHour;
        uint40 unitsPerNodeHour; // 0 sizes by requests alone.
        uint16 headroomBps; // Added when rising.
        uint8 rateBuckets; // A rate is averaged over this many buckets; the window's highest rate counts.
        uint16 backlogSeconds; // Waiting requests should be served in this long; 0 leaves them out of the rate.
        uint16 leadSeconds; // How long a node takes to start: profile, shifts and deadlines look this far ahead.
        bool followProfile;
        uint24 upAbove; // Rise only above this many requests an hour; 0 is always.
        uint24 downBelow; // Fall only below this many requests an hour; 0 is always.
    }

    /// @notice A floor on the fleet for part of the day, in UTC. It runs past midnight if it must.
    struct Shift {
        uint8 weekdays; // The days on which it starts; bit 0 is Monday.
        uint16 startMinute;
        uint16 lengthMinutes;
        uint16 nodes;
    }

    /// @notice The unclaimed part of a batch job.
    struct Due {
        uint256 inputs;
        uint256 units; // Per input.
        uint256 deadline;
    }

    struct Demand {
        uint256 bucketSeconds;
        Bucket[] window; // Interactive demand, newest bucket first.
        Load forecast; // Per hour.
        uint256 waiting; // Live interactive requests that no lease holds.
        uint256 waitingChunks; // Batch chunks that await another attempt.
        Due[] jobs; // In the order in which they will be claimed. Those past their deadline count for nothing.
    }

    struct Fleet {
        uint256 slots; // Of starting and active leases.
        uint256 nextToGo; // The slots of the lease that would be released first; 0 if there is none.
    }

    struct Decision {
        uint256 requestsPerHour; // The newest rate.
        uint256 peakRequestsPerHour; // The window's highest rate, which sizes the fleet.
        Level level;
        Signal signal;
        uint256 target;
        uint256 shortfall; // Nodes that demand asks for and can't have.
        Cause cause;
    }

    function validate(Settings memory settings, uint256 bucketCount) internal pure {
        Bounds.check("maxNodes", settings.maxNodes, 1, MAX_NODES);
        Bounds.check("minNodes", settings.minNodes, 0, settings.maxNodes);
        Bounds.check("spareNodes", settings.spareNodes, 0, settings.maxNodes);
        Bounds.check("nodeSlots", settings.nodeSlots, 1, 1024);
        Bounds.check("requestsPerNodeHour", settings.requestsPerNodeHour, 1, type(uint32).max);
        Bounds.check("headroomBps", settings.headroomBps, 0, 2 * Bounds.BPS);
        // Unless thresholds hold it, a fleet would flap with a rate that always includes the unfinished bucket.
        bool held = settings.upAbove != 0 && settings.downBelow != 0;
        Bounds.check("rateBuckets", settings.rateBuckets, 1, held ? bucketCount : bucketCount - 1);
        Bounds.check("backlogSeconds", settings.backlogSeconds, 0, 4 hours);
        Bounds.check("leadSeconds", settings.leadSeconds, 0, 4 hours);
        if (settings.upAbove != 0) Bounds.check("downBelow", settings.downBelow, 0, settings.upAbove);
    }

    function validate(Shift memory shift) internal pure {
        Bounds.check("weekdays", shift.weekdays, 1, 127);
        Bounds.check("startMinute", shift.startMinute, 0, 1439);
        Bounds.check("lengthMinutes", shift.lengthMinutes, 1, 1440);
        Bounds.check("nodes", shift.nodes, 1, MAX_NODES);
    }

    function decide(
        Settings memory settings,
        Shift[] memory schedule,
        Demand memory demand,
        Fleet memory fleet,
        uint256 time
    ) internal pure returns (Decision memory decision) {
        uint256 need = interactiveNeed(settings, demand, decision);
        uint256 wanted = Math.max(
            followDemand(settings, need, decision.peakRequestsPerHour, fleet.slots / settings.nodeSlots),
            floorForWaitingWork(settings, demand, need, time)
        );
        if (settings.followProfile) wanted = Math.max(wanted, floorForProfile(settings, demand.forecast));
        wanted = Math.max(wanted + settings.spareNodes, settings.minNodes);
        wanted = Math.max(wanted, scheduled(schedule, time, settings.leadSeconds));

        decision.target = Math.min(wanted, settings.maxNodes);
        decision.shortfall = wanted - decision.target;
        if (decision.shortfall != 0) decision.cause = Cause.Ceiling;
        decision.level = levelOf(settings, need, decision.peakRequestsPerHour, fleet.slots);
        decision.signal = signalFor(decision.target * settings.nodeSlots, fleet);
    }

    /// @notice Down only if the next lease can go without leaving the fleet short, so the fleet never flaps.
    function signalFor(uint256 wantedSlots, Fleet memory fleet) internal pure returns (Signal) {
        if (fleet.slots < wantedSlots) return Signal.Up;
        // The line above rules out an underflow.
        unchecked {
            return fleet.nextToGo != 0 && fleet.slots - wantedSlots >= fleet.nextToGo ? Signal.Down : Signal.Maintain;
        }
    }

    /// @dev Sizing for the window's peak is what makes the fleet rise at once and fall only a window later. Backlog
    /// is compared with the rate, not added to it: the requests that queue during a cold start are in both.
    function interactiveNeed(Settings memory settings, Demand memory demand, Decision memory decision)
        private
        pure
        returns (uint256 need)
    {
        uint256 duration = settings.rateBuckets * demand.bucketSeconds;
        (uint256 newest, Load memory peak) = slide(demand.window, settings.rateBuckets);
        decision.requestsPerHour = newest * 1 hours / duration;
        decision.peakRequestsPerHour = peak.requests * 1 hours / duration;
        need = needFor(settings, peak, duration);

        if (settings.backlogSeconds != 0) {
            Load memory backlog = Load(demand.waiting, demand.waiting * peak.units / Math.max(peak.requests, 1));
            need = Math.max(need, needFor(settings, backlog, settings.backlogSeconds));
        }
    }

    /// @dev Sums each run of `span` buckets.
    /// @return newest The requests of the newest run.
    /// @return peak The most requests of any run, and the most units.
    function slide(Bucket[] memory window, uint256 span) private pure returns (uint256 newest, Load memory peak) {
        uint256 requests;
        uint256 units;
        uint256 peakRequests;
        uint256 peakUnits;
        // A bucket's counts are under 2 ** 40, and only what was added is taken off.
        unchecked {
            for (uint256 age; age < window.length; ++age) {
                Bucket bucket = window[age];
                requests += bucket.requestsOf();
                units += bucket.unitsOf();
                if (age < span) {
                    newest = requests;
                } else {
                    bucket = window[age - span];
                    requests -= bucket.requestsOf();
                    units -= bucket.unitsOf();
                }
                if (requests > peakRequests) peakRequests = requests;
                if (units > peakUnits) peakUnits = units;
            }
        }
        (peak.requests, peak.units) = (peakRequests, peakUnits);
    }

    function followDemand(Settings memory settings, uint256 need, uint256 rate, uint256 nodes)
        private
        pure
        returns (uint256 wanted)
    {
        wanted = Math.saturatingSub(nodes, settings.spareNodes);
        if (settings.downBelow == 0 || rate < settings.downBelow) {
            wanted = Math.min(wanted, Math.ceilDiv(need, ONE_NODE));
        }
        if (need != 0 && (settings.upAbove == 0 || rate > settings.upAbove)) {
            wanted = Math.max(wanted, withHeadroom(settings, need));
        }
    }

    /// @dev Expected load gets the nodes that it will ask for once it comes, or some would start only then.
    function floorForProfile(Settings memory settings, Load memory forecast) private pure returns (uint256) {
        uint256 need = needFor(settings, forecast, 1 hours);
        return need < LEAST_FORECAST ? 0 : withHeadroom(settings, need);
    }

    /// @dev Whole nodes for a need above 0. It was rounded up by less than 1, which must not become another node.
    function withHeadroom(Settings memory settings, uint256 need) private pure returns (uint256) {
        return (need - 1) * (Bounds.BPS + settings.headroomBps) / (ONE_NODE * Bounds.BPS) + 1;
    }

    /// @dev Jobs run in order, so each must finish together with all before it. They first fill what interactive
    /// demand leaves of its nodes and its headroom. Any waiting work needs one node.
    function floorForWaitingWork(Settings memory settings, Demand memory demand, uint256 need, uint256 time)
        private
        pure
        returns (uint256)
    {
        Load memory ahead;
        uint256 batchNeed;
        for (uint256 i; i < demand.jobs.length; ++i) {
            Due memory job = demand.jobs[i];
            if (job.deadline < time) continue;
            ahead.requests += job.inputs;
            ahead.units += job.inputs * job.units;
            uint256 left = Math.saturatingSub(job.deadline, time + settings.leadSeconds);
            batchNeed = Math.max(batchNeed, needFor(settings, ahead, Math.max(left, SHORTEST_PLAN)));
        }
        if (batchNeed == 0) return demand.waiting + demand.waitingChunks == 0 ? 0 : 1;
        return Math.ceilDiv(need + batchNeed, ONE_NODE);
    }

    /// @dev Millionths of a node, rounded up, that serve `load` in `duration` seconds.
    function needFor(Settings memory settings, Load memory load, uint256 duration) private pure returns (uint256 need) {
        need = Math.ceilDiv(load.requests * 1 hours * ONE_NODE, duration * settings.requestsPerNodeHour);
        if (settings.unitsPerNodeHour != 0) {
            need = Math.max(need, Math.ceilDiv(load.units * 1 hours * ONE_NODE, duration * settings.unitsPerNodeHour));
        }
    }

    /// @dev A shift counts from `lead` seconds before it starts.
    function scheduled(Shift[] memory schedule, uint256 time, uint256 lead) private pure returns (uint256 nodes) {
        for (uint256 i; i < schedule.length; ++i) {
            Shift memory shift = schedule[i];
            // Day 0 of Unix time was a Thursday. A whole week is added so that no step below can underflow.
            uint256 sinceMonday = time + lead + 10 days - uint256(shift.startMinute) * 1 minutes;
            uint256 length = uint256(shift.lengthMinutes) * 1 minutes + lead;
            for (uint256 elapsed = sinceMonday % 1 days; elapsed < length; elapsed += 1 days) {
                uint256 weekday = (sinceMonday - elapsed) / 1 days % 7;
                if (shift.weekdays >> weekday & 1 == 1) nodes = Math.max(nodes, shift.nodes);
            }
        }
    }

    /// @dev By the thresholds where the pool has them, otherwise by how much of the fleet the demand fills.
    function levelOf(Settings memory settings, uint256 need, uint256 rate, uint256 slots) private pure returns (Level) {
        uint256 capacity = slots * ONE_NODE / settings.nodeSlots;
        if (settings.upAbove == 0 ? need > capacity : rate > settings.upAbove) return Level.High;
        if (settings.downBelow == 0 ? need * 2 <= capacity : rate < settings.downBelow) return Level.Low;
        return Level.Medium;
    }
}
