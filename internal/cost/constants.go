package cost

// The constants of the cost model, as indices into Profile.Constants and Definitions.
const (
	BackwardRatio = iota
	FP8Efficiency
	ActivationTrips
	ScoreTrips
	ScoreTrips32
	GradientTrips
	LogitTraffic
	Launch
	TensorLaunch
	PipelineLaunch
	LinkEfficiency
	PCIeEfficiency
	NetworkEfficiency
	BucketRails
	LinkLatency
	NetworkLatency
	NetworkStart
	TensorExposure
	PipelineExposure
	GatherExposure
	GatherLatency
	Overlap
	OptimiserTraffic
	CPUUpdate
	OffloadStaging
	StepOverhead
	Straggling
	Pressure
	PipelinePressure

	// Those from here on bear on memory, and the ones above on time.
	ActivationCopies
	GatheredCopies
	ScoreCopies
	LogitBytes
	LogitSlack
	OptimiserCopies
	BucketBytes
	StagingBytes
	Fragmentation
	Workspace
	constants
)

// Definition is what is known of a constant before any run is seen.
type Definition struct {
	Name               string
	Guess, Least, Most float64
	// Doubt is how far it varies between software stacks, as a standard deviation of its logarithm.
	Doubt float64
}

// Definitions describes each constant. docs/cost-model.md says what they mean.
var Definitions = [constants]Definition{
	BackwardRatio:     {"backward_ratio", 2, 1, 4, 0.02},
	FP8Efficiency:     {"fp8_efficiency", 0.7, 0.5, 1, 0.15},
	ActivationTrips:   {"activation_trips", 2.5, 0.2, 50, 0.4},
	ScoreTrips:        {"score_trips", 6, 0.5, 50, 0.4},
	ScoreTrips32:      {"score_trips_fp32", 10, 0.5, 50, 0.4},
	GradientTrips:     {"gradient_trips", 2, 0.2, 50, 0.5},
	LogitTraffic:      {"logit_traffic_bytes", 24, 2, 500, 0.5},
	Launch:            {"launch_s", 1.2e-3, 1e-5, 0.1, 0.6},
	TensorLaunch:      {"tensor_launch_s", 1.5e-3, 1e-5, 0.1, 0.6},
	PipelineLaunch:    {"pipeline_launch_s", 3e-4, 1e-6, 0.1, 1},
	LinkEfficiency:    {"link_efficiency", 0.75, 0.02, 1, 0.1},
	PCIeEfficiency:    {"pcie_efficiency", 0.5, 0.02, 4, 0.5},
	NetworkEfficiency: {"network_efficiency", 0.75, 0.005, 32, 0.5},
	BucketRails:       {"bucket_rails", 4, 1, 64, 0.5},
	LinkLatency:       {"link_latency_s", 4e-6, 1e-7, 1e-2, 0.5},
	NetworkLatency:    {"network_latency_s", 2e-5, 1e-6, 1e-1, 0.4},
	NetworkStart:      {"network_start_s", 1.5e-4, 1e-6, 1e-1, 0.7},
	TensorExposure:    {"tensor_exposure", 0.9, 0.05, 10, 0.4},
	PipelineExposure:  {"pipeline_exposure", 1, 0.05, 50, 0.6},
	GatherExposure:    {"gather_exposure", 0.7, 0.05, 10, 0.5},
	Overlap:           {"overlap", 2, 1, 20, 0.4},
	OptimiserTraffic:  {"optimiser_traffic_bytes", 50, 16, 1000, 0.5},
	CPUUpdate:         {"cpu_update_s", 2e-9, 1e-10, 1e-6, 1},
	OffloadStaging:    {"offload_staging_s", 2.5e-10, 1e-12, 1e-7, 1},
	StepOverhead:      {"step_overhead_s", 5e-3, 1e-5, 100, 0.6},
	Straggling:        {"straggling", 5e-3, 1e-5, 0.2, 0.7},
	Pressure:          {"pressure", 0.05, 1e-4, 10, 0.7},
	PipelinePressure:  {"pipeline_pressure", 0.5, 1e-4, 20, 0.1},
	GatherLatency:     {"gather_latency_s", 5e-5, 1e-8, 1e-2, 0.7},

	ActivationCopies: {"activation_copies", 1, 0.3, 5, 0.2},
	GatheredCopies:   {"gathered_copies", 0.25, 0.001, 2, 0.6},
	LogitSlack:       {"logit_slack_bytes", 4, 0.01, 32, 0.5},
	ScoreCopies:      {"score_copies", 1.5, 1, 6, 0.3},
	LogitBytes:       {"logit_bytes", 6, 0.2, 32, 0.2},
	OptimiserCopies:  {"optimiser_copies", 1, 0.1, 3, 0.05},
	BucketBytes:      {"bucket_bytes", 1, 0.01, 8, 0.6},
	StagingBytes:     {"staging_bytes", 1, 0.01, 8, 0.6},
	Fragmentation:    {"fragmentation", 0.08, 0.001, 2, 0.5},
	Workspace:        {"workspace_gib", 0.7, 0.01, 16, 0.8},
}

// Kernels is the share of its peak that a generation of GPUs reaches.
type Kernels struct {
	Matrix    float64 `json:"matrix"`
	Attention float64 `json:"attention"`
}

// The definitions of a generation's kernels, and of one GPU type's speed beside its generation's.
var (
	MatrixDefinition    = Definition{"matrix", 0.75, 0.05, 0.92, 0.05}
	AttentionDefinition = Definition{"attention", 0.45, 0.02, 1, 0.25}
	SpeedDefinition     = Definition{"speed", 1, 1e-4, 1e4, 0.2}
)
