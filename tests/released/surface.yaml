etude: BadSampleError CheckpointConfig EmaConfig EtudeError Mixture OptimizerConfig Phase
  Picture Recipe ScheduleConfig TrackingConfig TrainConfig ValidationConfig Video load open_dataset
  train
etude.CheckpointConfig: keep_last keep_every mirror
etude.EmaConfig: decay warmup start every buffers
etude.Mixture: parts weights
etude.OptimizerConfig: name betas eps momentum weight_decay clip lr_multipliers lr_batch_size
  lr_scaling
etude.Phase: modules optimizer lr first_step
etude.Picture: pixels caption
etude.ScheduleConfig: name warmup final cycles segments
etude.TrackingConfig: tensorboard wandb project
etude.TrainConfig: steps epochs batch_size microbatch_size lr eval_every optimizer schedule
  ema validation out seed init init_partial resume_from stop_after extend log_every save_every
  bad_samples max_skipped_steps device precision processes sharding cpu_offload sync_batchnorm
  workers threads compile activation_checkpointing deterministic profile checkpoints tracking
etude.ValidationConfig: metric mode max_examples first patience min_delta
etude.Video: frames fps caption
etude.load: path device
etude.open_dataset: source read views
etude.train: recipe dataset config val
Recipe.forward: batch phase step
Recipe.counts: batch
Recipe.after_step: totals
Recipe.phases: ''
Recipe.fit: dataset
Recipe.inherit: weights
Recipe.calibrated_buffers: ''
Recipe.evaluate: batch
Recipe.report: batch
Recipe.blocks: ''
Recipe.export: ''
Recipe.overrides: method
Dataset: count flip index state_widths stills
Episode: action_key actions group keys success task
tokenizer.encode: images
tokenizer.decode: tokens size
world.imagine: frames actions temperature top_k seed
world.as_env: data options
world.as_vector_env: data num_envs options
skills.encode: actions state
skills.decode: tokens state
policy.act: observation prompt
policy.reset: seed
policy.chunk: observation prompt
policy.chunks: observations prompt
planner.plan: start goal scene cost options
elevation.predict: images skip_unreadable
demo: --out
presets: ''
inspect: --data --json --sheet --full --read.cameras --read.state --read.action --read.rename
  --read.pixel-range --read.layout --read.channel-order --read.flip --read.fps --read.action-offset
  --read.discrete-actions --read.stills
eval: --parallel --workers --perceptual --trunk --env --scene --problems --count --seed --video
  --model --data --held-out --device --json
import: --checkpoint --out --config --kind --size --pixel-range --tokenizer --heads --data
  --scene --backbone
tokenize: --model --images --out --device --workers --bad-samples --read.cameras --read.state
  --read.action --read.rename --read.pixel-range --read.layout --read.channel-order --read.flip
  --read.fps --read.action-offset --read.discrete-actions --read.stills --pick.episodes --pick.exclude
  --pick.mask --pick.successes --pick.per-task --pick.drop-broken
dream: --model --out --data --held-out --clips --steps --actions --temperature --top-k --seed
  --device
rank: --parallel --workers --world --data --held-out --env --same-starts --count --steps --out
  --clips --temperature --seed --device --policies --json
serve: --host --port --api-key --max-connections --max-message-mb --seed --model --device
export: --model --onnx
plan: --samples --repair --fallback --duration --seed --sampler.name --sampler.guided --sampler.passes
  --sampler.steps-between --sampler.steps-after --sampler.temperature --sampler.guidance.probes
  --sampler.guidance.margin-scale --sampler.guidance.longest-step --sampler.guidance.smoothness
  --sampler.guidance.tension --sampler.collision-weight --sampler.smoothness-weight --sampler.points-between
  --model --start --goal --scene --out --picture --device --json
elevation: --model --images --device --json
report: --runs --out
cache: --clear --json
collect episodes: --parallel --workers --env --out --count --policy --noise --cameras --size
  --seed --device
collect trajectories: --scene --out --count --per-pair --seed --processes
collect views: --out --meshes --count --up --together --elevations --size --seed --threads
train: --data --weights --val-data --val-fraction --shuffle-window --sources --read.cameras
  --read.state --read.action --read.rename --read.pixel-range --read.layout --read.channel-order
  --read.flip --read.fps --read.action-offset --read.discrete-actions --read.stills --pick.episodes
  --pick.exclude --pick.mask --pick.successes --pick.per-task --pick.drop-broken --steps --epochs
  --batch-size --microbatch-size --lr --eval-every --optimizer.name --optimizer.betas --optimizer.eps
  --optimizer.momentum --optimizer.weight-decay --optimizer.clip --optimizer.lr-multipliers
  --optimizer.lr-batch-size --optimizer.lr-scaling --schedule.name --schedule.warmup --schedule.final
  --schedule.cycles --schedule.segments --ema.decay --ema.warmup --ema.start --ema.every --ema.buffers
  --validation.metric --validation.mode --validation.max-examples --validation.first --validation.patience
  --validation.min-delta --out --seed --init --init-partial --resume-from --stop-after --extend
  --log-every --save-every --bad-samples --max-skipped-steps --device --precision --processes
  --sharding --cpu-offload --sync-batchnorm --workers --threads --compile --activation-checkpointing
  --deterministic --profile --checkpoints.keep-last --checkpoints.keep-every --checkpoints.mirror
  --tracking.tensorboard --tracking.wandb --tracking.project --preset
preset names: tokenizer-tiny tokenizer-gan-tiny tokenizer-demo tokenizer-fine tokenizer-small
  tokenizer-compact tokenizer-gan tokenizer-base tokenizer-iris world-tiny world-tokens-tiny
  world-demo world-small world-base skills-tiny skills-small skills-base policy-tiny policy-small
  policy-mlp policy-fewshot policy-base planner-tiny planner-small planner-base elevation-tiny
  elevation-finetune-tiny elevation-small elevation-base elevation-finetune
train tokenizer: --size --network.architecture --network.stride --network.width --network.encoder-width
  --network.encoder-layers --network.decoder-layers --network.context --network.encoder-context
  --network.backdrop --network.positions --network.dropout --quantizer.method --quantizer.levels
  --quantizer.codes --quantizer.channels --quantizer.normalize --codebook.commitment --codebook.weight
  --codebook.from-data --codebook.decay --codebook.revive-below --pixel-loss --perceptual.kind
  --perceptual.weight --perceptual.trunk --adversarial.weight --adversarial.adaptive --adversarial.loss
  --adversarial.start --adversarial.warmup --adversarial.ramp --adversarial.lr --discriminator.width
  --discriminator.layers --discriminator.norm --decoder-only --patches --code-noise --colour-jitter
  --flip --crop --move-scene --network.widths --network.stem --network.blocks --network.encoder-attention
  --network.decoder-attention --network.middle-attention --network.latent-channels --network.groups
  --network.resample-conv --network.pixel-range
train world: --tokenizer --parent.steps --parent.epochs --parent.batch-size --parent.microbatch-size
  --parent.lr --parent.eval-every --parent.optimizer.name --parent.optimizer.betas --parent.optimizer.eps
  --parent.optimizer.momentum --parent.optimizer.weight-decay --parent.optimizer.clip --parent.optimizer.lr-multipliers
  --parent.optimizer.lr-batch-size --parent.optimizer.lr-scaling --parent.schedule.name --parent.schedule.warmup
  --parent.schedule.final --parent.schedule.cycles --parent.schedule.segments --parent.ema.decay
  --parent.ema.warmup --parent.ema.start --parent.ema.every --parent.ema.buffers --parent.validation.metric
  --parent.validation.mode --parent.validation.max-examples --parent.validation.first --parent.validation.patience
  --parent.validation.min-delta --parent.size --parent.network.architecture --parent.network.stride
  --parent.network.width --parent.network.encoder-width --parent.network.encoder-layers --parent.network.decoder-layers
  --parent.network.context --parent.network.encoder-context --parent.network.backdrop --parent.network.positions
  --parent.network.dropout --parent.quantizer.method --parent.quantizer.levels --parent.quantizer.codes
  --parent.quantizer.channels --parent.quantizer.normalize --parent.codebook.commitment --parent.codebook.weight
  --parent.codebook.from-data --parent.codebook.decay --parent.codebook.revive-below --parent.pixel-loss
  --parent.perceptual.kind --parent.perceptual.weight --parent.perceptual.trunk --parent.adversarial.weight
  --parent.adversarial.adaptive --parent.adversarial.loss --parent.adversarial.start --parent.adversarial.warmup
  --parent.adversarial.ramp --parent.adversarial.lr --parent.discriminator.width --parent.discriminator.layers
  --parent.discriminator.norm --parent.decoder-only --parent.patches --parent.code-noise --parent.colour-jitter
  --parent.flip --parent.crop --parent.move-scene --parent.preset --network.architecture --network.width
  --network.layers --network.dropout --network.expansion --network.recall --network.attention-heads
  --network.context --cameras --stride --heads --judge --labels --success-reward --keep-detail
  --unroll --grow-unroll --corruption --parent.network.widths --parent.network.stem --parent.network.blocks
  --parent.network.encoder-attention --parent.network.decoder-attention --parent.network.middle-attention
  --parent.network.latent-channels --parent.network.groups --parent.network.resample-conv
  --parent.network.pixel-range
train skills: --chunk.length --chunk.relative-to --chunk.scaling --chunk.mask-padding --network.architecture
  --network.tokens --network.width --network.encoder-layers --network.decoder-layers --network.dropout
  --network.attention-heads --network.strict --quantizer.method --quantizer.levels --quantizer.codes
  --quantizer.code-width --truncate --code-noise
train policy: --skills --parent.steps --parent.epochs --parent.batch-size --parent.microbatch-size
  --parent.lr --parent.eval-every --parent.optimizer.name --parent.optimizer.betas --parent.optimizer.eps
  --parent.optimizer.momentum --parent.optimizer.weight-decay --parent.optimizer.clip --parent.optimizer.lr-multipliers
  --parent.optimizer.lr-batch-size --parent.optimizer.lr-scaling --parent.schedule.name --parent.schedule.warmup
  --parent.schedule.final --parent.schedule.cycles --parent.schedule.segments --parent.ema.decay
  --parent.ema.warmup --parent.ema.start --parent.ema.every --parent.ema.buffers --parent.validation.metric
  --parent.validation.mode --parent.validation.max-examples --parent.validation.first --parent.validation.patience
  --parent.validation.min-delta --parent.chunk.length --parent.chunk.relative-to --parent.chunk.scaling
  --parent.chunk.mask-padding --parent.network.architecture --parent.network.tokens --parent.network.width
  --parent.network.encoder-layers --parent.network.decoder-layers --parent.network.dropout
  --parent.network.attention-heads --parent.network.strict --parent.quantizer.method --parent.quantizer.levels
  --parent.quantizer.codes --parent.quantizer.code-width --parent.truncate --parent.code-noise
  --parent.preset --cameras --text-encoder --network.architecture --network.width --network.layers
  --network.dropout --network.components --network.attention-heads --senses.history --senses.motion
  --senses.encoder --senses.image-size --senses.differences --senses.state-embedding --augment.shift
  --augment.colour --augment.state-noise --augment.place-noise --acting.execute --acting.temperature
  --acting.top-k --chunk.length --chunk.relative-to --chunk.scaling --chunk.mask-padding --decoder-loss
  --rollouts.parallel --rollouts.workers --rollouts.env --rollouts.count
train planner: --scene --path.form --path.control-points --path.horizon --network.architecture
  --network.width --network.depth --diffusion.levels --diffusion.schedule --diffusion.predicts
  --reverse --sub-paths
train elevation: --backbone.name --backbone.layers --backbone.fine-tune --backbone.lr-factor
  --head.kind --head.range --head.bins --head.blur --head.grid --head.width --head.dropout
  --head.offset-weight --size --trim --augment --built-in-views --calibration-fraction
