; What a checked kernel calls for each access. For short runs it is compiled once, so that kernels compile quickly.
; For a long run it is inlined into the kernel, so %site must never be passed to a function that is not inlined.
; A name after a dollar sign is a constant of codegen.py: mostly the place of a word in a site or the clock.

define internal ptr @word(ptr %words, i64 %place) alwaysinline {
  %address = getelementptr i64, ptr %words, i64 %place
  ret ptr %address
}

define internal i64 @get(ptr %words, i64 %place) alwaysinline {
  %address = call ptr @word(ptr %words, i64 %place)
  %value = load i64, ptr %address
  ret i64 %value
}

define internal ptr @array(ptr %site, i64 %place) alwaysinline {
  %address = call ptr @word(ptr %site, i64 %place)
  %array = load ptr, ptr %address
  ret ptr %array
}

; Item %index of the array that the site has at %place.
define internal ptr @item(ptr %site, i64 %place, i64 %index) alwaysinline {
  %array = call ptr @array(ptr %site, i64 %place)
  %address = call ptr @word(ptr %array, i64 %index)
  ret ptr %address
}

define internal i1 @has(ptr %site, i64 %place) alwaysinline {
  %array = call ptr @array(ptr %site, i64 %place)
  %has = icmp ne ptr %array, null
  ret i1 %has
}

define internal i64 @clock(ptr %site, i64 %place) alwaysinline {
  %clock = call ptr @array(ptr %site, i64 $clock)
  %value = call i64 @get(ptr %clock, i64 %place)
  ret i64 %value
}

define internal i64 @thread(ptr %site) alwaysinline {
  %thread = call i64 @clock(ptr %site, i64 $thread)
  ret i64 %thread
}

; Each thread has its own stretch of a local buffer.
define internal i64 @cell(ptr %site, i64 %index) alwaysinline {
  %thread = call i64 @thread(ptr %site)
  %stride = call i64 @get(ptr %site, i64 $thread_stride)
  %start = mul i64 %thread, %stride
  %cell = add i64 %start, %index
  ret i64 %cell
}

define internal i64 @load_bits(ptr %site, i64 %cell) alwaysinline {
  %data = call ptr @array(ptr %site, i64 $data)
  %itemsize = call i64 @get(ptr %site, i64 $itemsize)
  %offset = mul i64 %cell, %itemsize
  %address = getelementptr i8, ptr %data, i64 %offset
  switch i64 %itemsize, label %eight [i64 1, label %one  i64 2, label %two  i64 4, label %four]
one:
  %byte = load i8, ptr %address
  %byte.bits = zext i8 %byte to i64
  ret i64 %byte.bits
two:
  %short = load i16, ptr %address
  %short.bits = zext i16 %short to i64
  ret i64 %short.bits
four:
  %int = load i32, ptr %address
  %int.bits = zext i32 %int to i64
  ret i64 %int.bits
eight:
  %bits = load i64, ptr %address
  ret i64 %bits
}

define internal void @store_bits(ptr %site, i64 %cell, i64 %bits) alwaysinline {
  %data = call ptr @array(ptr %site, i64 $data)
  %itemsize = call i64 @get(ptr %site, i64 $itemsize)
  %offset = mul i64 %cell, %itemsize
  %address = getelementptr i8, ptr %data, i64 %offset
  switch i64 %itemsize, label %eight [i64 1, label %one  i64 2, label %two  i64 4, label %four]
one:
  %byte = trunc i64 %bits to i8
  store i8 %byte, ptr %address
  ret void
two:
  %short = trunc i64 %bits to i16
  store i16 %short, ptr %address
  ret void
four:
  %int = trunc i64 %bits to i32
  store i32 %int, ptr %address
  ret void
eight:
  store i64 %bits, ptr %address
  ret void
}

; In global memory, the shadow of a cell is its element's number xor its own. That is 0 all over a row-major
; tensor, and pages of zeros that are never written take no memory.
define internal i64 @element_key(ptr %site, i64 %cell) alwaysinline {
  %is_allocated = call i1 @has(ptr %site, i64 $lives)
  %key = select i1 %is_allocated, i64 0, i64 %cell
  ret i64 %key
}

; The element that a cell holds.
define internal i64 @held(ptr %site, i64 %cell) alwaysinline {
  %shadow.at = call ptr @item(ptr %site, i64 $elements, i64 %cell)
  %shadow = load i64, ptr %shadow.at
  %key = call i64 @element_key(ptr %site, i64 %cell)
  %held = xor i64 %shadow, %key
  ret i64 %held
}

define internal void @hold(ptr %site, i64 %cell, i64 %element) alwaysinline {
  %shadow.at = call ptr @item(ptr %site, i64 $elements, i64 %cell)
  %key = call i64 @element_key(ptr %site, i64 %cell)
  %shadow = xor i64 %element, %key
  store i64 %shadow, ptr %shadow.at
  ret void
}

define $linkage void @report(ptr %site, i64 %fault, i64 %index, i64 %element, i64 %other) alwaysinline {
  %witness = call ptr @item(ptr %site, i64 $record, i64 %fault)
  %now = call i64 @clock(ptr %site, i64 $now)
  call void @note_fault(ptr %witness, i64 %now, i64 %index, i64 %element, i64 %other)
  ret void
}

; Count a fault, and keep the first witness of each at each site.
define internal void @note_fault(ptr %witness, i64 %now, i64 %index, i64 %element, i64 %other) noinline cold {
  %times = load i64, ptr %witness
  %more = add i64 %times, 1
  store i64 %more, ptr %witness
  %is_first = icmp eq i64 %times, 0
  br i1 %is_first, label %keep, label %done
keep:
  %stamp.at = call ptr @word(ptr %witness, i64 1)
  store i64 %now, ptr %stamp.at
  %index.at = call ptr @word(ptr %witness, i64 2)
  store i64 %index, ptr %index.at
  %element.at = call ptr @word(ptr %witness, i64 3)
  store i64 %element, ptr %element.at
  %other.at = call ptr @word(ptr %witness, i64 4)
  store i64 %other, ptr %other.at
  br label %done
done:
  ret void
}

define internal i1 @is_other_block(ptr %site, i64 %stamp) alwaysinline {
  %kernel = call i64 @clock(ptr %site, i64 $kernel_start)
  %block = call i64 @clock(ptr %site, i64 $block_start)
  %this_kernel = icmp sge i64 %stamp, %kernel
  %before_block = icmp slt i64 %stamp, %block
  %is_earlier = and i1 %this_kernel, %before_block
  %is_shared = call i1 @has(ptr %site, i64 $lives)  ; in which case each block has its own
  %is = select i1 %is_shared, i1 false, i1 %is_earlier
  ret i1 %is
}

; Whether nothing orders the access with this stamp and the present one.
define internal i1 @is_unordered(ptr %site, i64 %stamp) alwaysinline {
  %barrier = call i64 @clock(ptr %site, i64 $barrier)
  %since_barrier = icmp sge i64 %stamp, %barrier
  %thread = call i64 @thread(ptr %site)
  %their = and i64 %stamp, $thread_mask
  %differs = icmp ne i64 %their, %thread
  %other_thread = and i1 %since_barrier, %differs
  %other_block = call i1 @is_other_block(ptr %site, i64 %stamp)
  %is = or i1 %other_thread, %other_block
  ret i1 %is
}

; Keep an unordered access for later writes to meet. One from another block stays unordered, so it stays.
define internal void @keep_rival(ptr %site, i64 %cell, i64 %stamp) alwaysinline {
  %is_unordered = call i1 @is_unordered(ptr %site, i64 %stamp)
  br i1 %is_unordered, label %keep, label %done
keep:
  %rival.at = call ptr @item(ptr %site, i64 $rivals, i64 %cell)
  %rival = load i64, ptr %rival.at
  %stays = call i1 @is_other_block(ptr %site, i64 %rival)
  %kept = select i1 %stays, i64 %rival, i64 %stamp
  store i64 %kept, ptr %rival.at
  br label %done
done:
  ret void
}

; With the last reader and one rival, a write meets another thread's read if there was any.
define internal void @note_reader(ptr %site, i64 %cell, i64 %stamp) alwaysinline {
  %reader.at = call ptr @item(ptr %site, i64 $readers, i64 %cell)
  %reader = load i64, ptr %reader.at
  call void @keep_rival(ptr %site, i64 %cell, i64 %reader)
  store i64 %stamp, ptr %reader.at
  ret void
}

; A number for the buffer's present life, as this thread sees it.
define internal i64 @life(ptr %site) alwaysinline {
  %thread = call i64 @thread(ptr %site)
  %life.at = call ptr @item(ptr %site, i64 $thread_lives, i64 %thread)
  %last = load i64, ptr %life.at
  %block = call i64 @clock(ptr %site, i64 $block_start)
  %life = call i64 @llvm.smax.i64(i64 %last, i64 %block)
  ret i64 %life
}

define $linkage void @allocate(ptr %site) alwaysinline {
  %life = call i64 @life(ptr %site)
  %next = add i64 %life, 1
  %thread = call i64 @thread(ptr %site)
  %life.at = call ptr @item(ptr %site, i64 $thread_lives, i64 %thread)
  store i64 %next, ptr %life.at
  ret void
}

define internal i1 @is_written(ptr %site, i64 %cell) alwaysinline {
  %has_lives = call i1 @has(ptr %site, i64 $lives)
  br i1 %has_lives, label %allocated, label %global
allocated:
  %life = call i64 @life(ptr %site)
  %born.at = call ptr @item(ptr %site, i64 $lives, i64 %cell)
  %born = load i64, ptr %born.at
  %in_this_life = icmp eq i64 %born, %life
  ret i1 %in_this_life
global:
  %writer.at = call ptr @item(ptr %site, i64 $writers, i64 %cell)
  %writer = load i64, ptr %writer.at
  %ever = icmp ne i64 %writer, 0
  ret i1 %ever
}

; Only in a counting run: which elements were made, by which threads, and a sample of the addresses.
define internal void @count(ptr %site, i64 %index, i64 %element, i64 %iteration) alwaysinline {
  %record = call ptr @array(ptr %site, i64 $record)
  %executed.at = call ptr @word(ptr %record, i64 $executed)
  %executed = load i64, ptr %executed.at
  %more = add i64 %executed, 1
  store i64 %more, ptr %executed.at
  %thread = call i64 @thread(ptr %site)
  %is_store = call i1 @has(ptr %record, i64 $busy)
  br i1 %is_store, label %work, label %sample
work:
  %first = call i64 @clock(ptr %site, i64 $first_thread)
  %worker = add i64 %first, %thread
  %busy = call ptr @array(ptr %record, i64 $busy)
  %busy.at = getelementptr i8, ptr %busy, i64 %worker
  store i8 1, ptr %busy.at
  %elements = call i64 @get(ptr %record, i64 $made_size)
  %is_element = icmp ult i64 %element, %elements
  br i1 %is_element, label %lead, label %sample
lead:
  %leads.at = call ptr @item(ptr %record, i64 $leads, i64 %thread)
  %leads = load i64, ptr %leads.at
  %computed.at = call ptr @word(ptr %record, i64 $computed)
  %computed = load i64, ptr %computed.at
  %computed.more = add i64 %computed, %leads
  store i64 %computed.more, ptr %computed.at
  %made = call ptr @array(ptr %record, i64 $made)
  %made.at = getelementptr i8, ptr %made, i64 %element
  store i8 1, ptr %made.at
  br label %sample
sample:
  %slot = call i64 @clock(ptr %site, i64 $sample)
  %is_sampled = icmp ult i64 %slot, $sampled_blocks
  %is_early = icmp ult i64 %iteration, $sampled_iterations
  %is_traced = call i1 @has(ptr %record, i64 $trace)
  %is_wanted = and i1 %is_sampled, %is_early
  %traces = and i1 %is_wanted, %is_traced
  br i1 %traces, label %trace, label %done
trace:
  %threads = call i64 @clock(ptr %site, i64 $threads)
  %first_request = mul i64 %slot, $sampled_iterations
  %request = add i64 %first_request, %iteration
  %row = mul i64 %request, %threads
  %place = add i64 %row, %thread
  %trace.at = call ptr @item(ptr %record, i64 $trace, i64 %place)
  %earlier = load i64, ptr %trace.at
  %is_new = icmp eq i64 %earlier, 0
  %mark = add i64 %index, 1
  %start = select i1 %is_new, i64 %mark, i64 %earlier  ; of a vector, its first cell
  store i64 %start, ptr %trace.at
  br label %done
done:
  ret void
}

define internal i1 @admit(ptr %site, i64 %index, i64 %element, i64 %iteration) alwaysinline {
  %size = call i64 @get(ptr %site, i64 $size)
  %is_inside = icmp ult i64 %index, %size
  br i1 %is_inside, label %inside, label %outside
outside:
  call void @report(ptr %site, i64 $out_of_bounds, i64 %index, i64 %element, i64 0)
  ret i1 false
inside:
  %threads = call i64 @clock(ptr %site, i64 $threads)
  %is_asked = icmp ne i64 %threads, 0
  %is_counting = and i1 %is_asked, $can_count
  br i1 %is_counting, label %count, label %done
count:
  call void @count(ptr %site, i64 %index, i64 %element, i64 %iteration)
  br label %done
done:
  ret i1 true
}

; What is out of bounds or was never written reads as 0.
define $linkage i64 @read(ptr %site, i64 %index, i64 %element, i64 %iteration) alwaysinline {
  %is_admitted = call i1 @admit(ptr %site, i64 %index, i64 %element, i64 %iteration)
  br i1 %is_admitted, label %inside, label %nothing
inside:
  %cell = call i64 @cell(ptr %site, i64 %index)
  %has_shadow = call i1 @has(ptr %site, i64 $elements)
  br i1 %has_shadow, label %shadowed, label %load
shadowed:
  %is_common = call i1 @has(ptr %site, i64 $writers)
  br i1 %is_common, label %common, label %ordered
common:
  %now = call i64 @clock(ptr %site, i64 $now)
  call void @note_reader(ptr %site, i64 %cell, i64 %now)
  %writer.at = call ptr @item(ptr %site, i64 $writers, i64 %cell)
  %writer = load i64, ptr %writer.at
  %is_unordered = call i1 @is_unordered(ptr %site, i64 %writer)
  br i1 %is_unordered, label %suspect, label %ordered
suspect:
  ; Several threads stored this element in an earlier region. Only the last is known, and this may be another.
  %echo = and i64 %writer, $echo
  %is_echo = icmp ne i64 %echo, 0
  %barrier = call i64 @clock(ptr %site, i64 $barrier)
  %region = call i64 @clock(ptr %site, i64 $region_start)
  %since_barrier = icmp sge i64 %writer, %barrier
  %before_region = icmp slt i64 %writer, %region
  %is_between = and i1 %since_barrier, %before_region
  %is_excused = and i1 %is_echo, %is_between
  br i1 %is_excused, label %ordered, label %race
race:
  call void @report(ptr %site, i64 $after_write, i64 %index, i64 %element, i64 %writer)
  br label %load
ordered:
  %is_written = call i1 @is_written(ptr %site, i64 %cell)
  br i1 %is_written, label %written, label %unwritten
unwritten:
  call void @report(ptr %site, i64 $uninitialised, i64 %index, i64 %element, i64 0)
  br label %nothing
written:
  %held = call i64 @held(ptr %site, i64 %cell)
  %differs = icmp ne i64 %held, %element
  %is_doubtful = call i1 @llvm.expect.i1(i1 %differs, i1 false)
  br i1 %is_doubtful, label %doubtful, label %load
doubtful:
  %lower = call i64 @llvm.smin.i64(i64 %held, i64 %element)
  %are_known = icmp ne i64 %lower, $no_element
  br i1 %are_known, label %wrong, label %load
wrong:
  call void @report(ptr %site, i64 $wrong_element, i64 %index, i64 %element, i64 %held)
  br label %load
load:
  %bits = call i64 @load_bits(ptr %site, i64 %cell)
  ret i64 %bits
nothing:
  ret i64 0
}

; A write that leaves the cell as it is (an echo) races with nothing before it, but later writes race with it.
define internal void @check_write(ptr %site, i64 %cell, i64 %element, i64 %bits) alwaysinline {
  %now = call i64 @clock(ptr %site, i64 $now)
  %writer.at = call ptr @item(ptr %site, i64 $writers, i64 %cell)
  %writer = load i64, ptr %writer.at
  %reader.at = call ptr @item(ptr %site, i64 $readers, i64 %cell)
  %reader = load i64, ptr %reader.at
  %stamps = or i64 %writer, %reader
  %is_first = icmp eq i64 %stamps, 0  ; as for most cells of an output. With no reader, there is no rival either
  br i1 %is_first, label %first, label %later
first:
  store i64 %now, ptr %writer.at
  ret void
later:
  %after_write = call i1 @is_unordered(ptr %site, i64 %writer)
  %is_written = call i1 @is_written(ptr %site, i64 %cell)
  br i1 %is_written, label %compare, label %change
compare:
  %held = call i64 @held(ptr %site, i64 %cell)
  %old = call i64 @load_bits(ptr %site, i64 %cell)
  %same_element = icmp eq i64 %held, %element
  %same_bits = icmp eq i64 %old, %bits
  %is_echo = and i1 %same_element, %same_bits
  br i1 %is_echo, label %echo, label %change
echo:
  %now.echo = or i64 %now, $echo
  %writer.echo = or i64 %writer, $echo
  call void @note_reader(ptr %site, i64 %cell, i64 %now.echo)
  call void @keep_rival(ptr %site, i64 %cell, i64 %writer.echo)
  %visible = select i1 %after_write, i64 %now.echo, i64 %writer
  store i64 %visible, ptr %writer.at
  ret void
change:
  store i64 %now, ptr %writer.at
  %rival.at = call ptr @item(ptr %site, i64 $rivals, i64 %cell)
  %rival = load i64, ptr %rival.at
  %after_reader = call i1 @is_unordered(ptr %site, i64 %reader)
  %after_rival = call i1 @is_unordered(ptr %site, i64 %rival)
  %after_read = or i1 %after_reader, %after_rival
  %races = or i1 %after_write, %after_read
  br i1 %races, label %race, label %done
race:
  %which_reader = select i1 %after_reader, i64 %reader, i64 %rival
  %other = select i1 %after_write, i64 %writer, i64 %which_reader
  %fault = select i1 %after_write, i64 $after_write, i64 $after_read
  call void @report(ptr %site, i64 %fault, i64 %cell, i64 %element, i64 %other)
  br label %done
done:
  ret void
}

define $linkage void @write(ptr %site, i64 %index, i64 %element, i64 %iteration, i64 %bits) alwaysinline {
  %is_admitted = call i1 @admit(ptr %site, i64 %index, i64 %element, i64 %iteration)
  br i1 %is_admitted, label %inside, label %done
inside:
  %cell = call i64 @cell(ptr %site, i64 %index)
  %is_common = call i1 @has(ptr %site, i64 $writers)
  br i1 %is_common, label %common, label %store
common:
  call void @check_write(ptr %site, i64 %cell, i64 %element, i64 %bits)
  br label %store
store:
  call void @store_bits(ptr %site, i64 %cell, i64 %bits)
  %has_lives = call i1 @has(ptr %site, i64 $lives)
  br i1 %has_lives, label %allocated, label %global
global:
  %held = call i64 @held(ptr %site, i64 %cell)
  %differs = icmp ne i64 %held, %element
  br i1 %differs, label %hold, label %done
allocated:
  %life = call i64 @life(ptr %site)
  %born.at = call ptr @item(ptr %site, i64 $lives, i64 %cell)
  store i64 %life, ptr %born.at
  br label %hold
hold:
  call void @hold(ptr %site, i64 %cell, i64 %element)
  br label %done
done:
  ret void
}
